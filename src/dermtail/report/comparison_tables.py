"""The tables of a comparison: a column for each model, then one for each difference from the first."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from dermtail.data.labels.metadata import trait_heading
from dermtail.evaluation.differences import Differences
from dermtail.evaluation.scores import Scores
from dermtail.report import score_tables as single
from dermtail.report.tables import Figures, Place, Table, cell, figure_of

_CANCERS = {"Share of cancers missed": ("malignant", "share"), "AUROC for malignancy": ("malignant", "auroc")}


@dataclass(frozen=True)
class SideBySide:
    """If ``brief``, only the differences have their intervals."""

    models: Mapping[str, Scores]
    differences: Mapping[str, Differences]
    brief: bool = False

    @property
    def first(self) -> Scores:
        return next(iter(self.models.values()))

    def missed_cancers(self) -> Table:
        cancers, rows = self.first.malignant, dict[str, Place]()
        kinds: list[tuple[str, int, Place]] = [
            (name, own.n, ("cancers", name)) for name, own in cancers.cancers.items()
        ]
        for name, n, place in [*kinds, ("All cancers", cancers.n, ())] if len(kinds) > 1 else kinds:
            rows |= {f"{name}: missed of {n:,}": (*place, "missed"), f"{name}: share": (*place, "share")}
        return self.of("missed-cancers", "Missed cancers", rows, "malignant")

    def triage(self) -> Table:
        rows: dict[str, Place] = {"Cancers referred": "sensitivity"}
        if self.first.triage and self.first.triage.melanomas:
            rows["Melanomas referred"] = ("melanomas", "share")
        rows |= {"Benign not referred": "specificity", "All referred": "referral_rate"}
        return self.of("referrals", "Referrals", rows, "triage")

    def overall(self) -> Table:
        sets = {"Mean size of the sets": "set_size"} if self._all_have_sets() else {}
        return self.of("overall", "Overall", single.OVERALL | single.CALIBRATION | sets)

    def malignant(self) -> Table:
        return self.of("malignant", "Malignant against benign", single.MALIGNANT, "malignant")

    def binary(self, positive: str) -> Table:
        return self.of("two-classes", f"Finding {positive}", single.BINARY, "binary")

    def by_class(self, figures: Figures = single.BY_CLASS) -> list[Table]:
        tables = []
        for title, place in figures.items():
            rows = {name: _within(place, "per_class", name) for name, each in self.first.per_class.items() if each.n}
            tables.append(self.of(f"{_file_name(title)}-by-class", f"{title} by class", rows))
        return tables

    def more_by_class(self) -> list[Table]:
        sets = {"Coverage of the sets": "coverage"} if self._all_have_sets() else {}
        return self.by_class({**single.SPECIFICITIES, **single.FIT, **sets})

    def by_tier(self) -> Table:
        rows = {tier: (tier, "sensitivity") for tier in self.first.tiers}
        return self.of("by-tier", "Mean sensitivity by tier", rows, "tiers")

    def subgroups(self, trait: str) -> list[Table]:
        first, tables = self.first, []
        figures: Figures = {**(_CANCERS if first.malignant.n else {}), **single.BY_SUBGROUP}
        for title, place in {**figures, f"Cost per {first.per}": "cost_per_image"}.items():
            rows = {
                f"{single.level_name(first, trait, level)} (n = {each.n:,})": _within(place, level)
                for level, each in first.subgroups[trait].items()
            }
            name = f"{single.trait_file(first, trait)}-{_file_name(title)}"
            tables.append(self.of(name, f"{title} by {trait_heading(trait)}", rows, "subgroups", trait))
        return tables

    def subgroup_classes(self, trait: str) -> Table:
        rows = {
            f"{level}: {name} (n = {found.n:,})": (level, "per_class", name, "sensitivity")
            for level, each in self.first.subgroups[trait].items()
            for name, found in each.per_class.items()
        }
        name = f"{single.trait_file(self.first, trait)}-classes"
        return self.of(name, f"Sensitivity by {trait_heading(trait)} and class", rows, "subgroups", trait)

    def _all_have_sets(self) -> bool:
        return all(each.set_size for each in self.models.values())

    def of(self, name: str, title: str, rows: Figures, *start: str) -> Table:
        """Each row's place, from ``start`` on, is the same in a model's scores and in the differences."""
        reference, cells = next(iter(self.models)), []
        for label, place in rows.items():
            own = [figure_of(each, _within(place, *start)) for each in self.models.values()]
            gaps = [figure_of(each, _within(place, *start), signed=True) for each in self.differences.values()]
            cells.append([cell(label), *(replace(each, limits="") if self.brief else each for each in own), *gaps])
        return Table(
            name, title, [title, *self.models, *(f"{other} − {reference}" for other in self.differences)], cells
        )


def _within(place: Place, *start: str) -> Place:
    return (*start, place) if isinstance(place, str) else (*start, *place)


def _file_name(title: str) -> str:
    return title.lower().replace("%", "").replace(" ", "-")
