"""The tables of a comparison: a column for each model, then one for each difference from the first."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from dermtail.data.labels.metadata import trait_heading
from dermtail.evaluation.differences import Differences
from dermtail.evaluation.scores import Scores
from dermtail.report import score_tables
from dermtail.report.score_tables import BINARY, BY_CLASS, CALIBRATION, FIT, LEVELS, MALIGNANT, OVERALL
from dermtail.report.tables import Cell, Table, cell

Place = tuple[str, ...]
"""The fields and keys that lead to a figure, which are the same in ``Scores`` and in ``Differences``."""

BY_SUBGROUP: dict[str, Place] = {
    "Balanced accuracy": ("balanced_accuracy",),
    "Accuracy": ("accuracy",),
    "AUROC": ("auroc",),
}
CANCERS_BY_SUBGROUP: dict[str, Place] = {
    "Share of cancers missed": ("malignant", "share"),
    "AUROC for malignancy": ("malignant", "auroc"),
}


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
        cancers, rows = self.first.malignant, list[tuple[str, Place]]()
        kinds: list[tuple[str, int, Place]] = [
            (name, each.n, ("malignant", "cancers", name)) for name, each in cancers.cancers.items()
        ]
        if len(kinds) > 1:
            kinds.append(("All cancers", cancers.n, ("malignant",)))
        for name, n, place in kinds:
            rows += [(f"{name}: missed of {n:,}", (*place, "missed")), (f"{name}: share", (*place, "share"))]
        return self._table("missed-cancers", "Missed cancers", rows)

    def overall(self) -> Table:
        figures = OVERALL | CALIBRATION
        if self._all_have_sets():
            figures["Mean size of the sets"] = "set_size"
        return self._table("overall", "Overall", ((title, (field,)) for title, field in figures.items()))

    def malignant(self) -> Table:
        rows: list[tuple[str, Place]] = [(title, ("malignant", field)) for title, field in MALIGNANT.items()]
        for level in self.first.malignant.specificity_at:
            rows.append((f"Specificity at {level}% sensitivity", ("malignant", "specificity_at", level, "specificity")))
        return self._table("malignant", "Malignant against benign", rows)

    def binary(self, positive: str) -> Table:
        rows = ((title, ("binary", field)) for title, field in BINARY.items())
        return self._table("two-classes", f"Finding {positive}", rows)

    def by_class(self) -> list[Table]:
        return [self._of_classes(title, (field,)) for title, field in BY_CLASS.items()]

    def more_by_class(self) -> list[Table]:
        places: dict[str, Place] = {
            f"Specificity at {level}% sensitivity": ("specificity_at", level, "specificity") for level in LEVELS
        }
        places |= {title: (field,) for title, field in FIT.items()}
        if self._all_have_sets():
            places["Coverage of the sets"] = ("coverage",)
        return [self._of_classes(title, place) for title, place in places.items()]

    def by_tier(self) -> Table:
        rows = ((tier, ("tiers", tier, "sensitivity")) for tier in self.first.tiers)
        return self._table("by-tier", "Mean sensitivity by tier", rows)

    def subgroups(self, trait: str) -> list[Table]:
        places = (CANCERS_BY_SUBGROUP if self.first.malignant.n else {}) | BY_SUBGROUP
        places[f"Cost per {self.first.per}"] = ("cost_per_image",)
        levels = {
            level: f"{score_tables.level_name(level, each)} (n = {each.n:,})"
            for level, each in self.first.subgroups[trait].items()
        }
        return [
            self._table(
                f"{score_tables.trait_file(self.first, trait)}-{_file_name(title)}",
                f"{title} by {trait_heading(trait)}",
                ((name, ("subgroups", trait, level, *place)) for level, name in levels.items()),
            )
            for title, place in places.items()
        ]

    def subgroup_classes(self, trait: str) -> Table:
        rows = (
            (f"{level}: {name} (n = {found.n:,})", ("subgroups", trait, level, "per_class", name, "sensitivity"))
            for level, each in self.first.subgroups[trait].items()
            for name, found in each.per_class.items()
        )
        name = f"{score_tables.trait_file(self.first, trait)}-classes"
        return self._table(name, f"Sensitivity by {trait_heading(trait)} and class", rows)

    def _all_have_sets(self) -> bool:
        return all(each.set_size for each in self.models.values())

    def _of_classes(self, title: str, place: Place) -> Table:
        rows = ((name, ("per_class", name, *place)) for name, each in self.first.per_class.items() if each.n)
        return self._table(f"{_file_name(title)}-by-class", f"{title} by class", rows)

    def _table(self, name: str, title: str, rows: Iterable[tuple[str, Place]]) -> Table:
        reference = next(iter(self.models))
        header = [title, *self.models, *(f"{other} − {reference}" for other in self.differences)]
        cells = [
            [
                cell(label),
                *(self._own_cell(each, place) for each in self.models.values()),
                *(_cell_at(each, place, signed=True) for each in self.differences.values()),
            ]
            for label, place in rows
        ]
        return Table(name, title, header, cells)

    def _own_cell(self, scores: Scores, place: Place) -> Cell:
        found = _cell_at(scores, place, signed=False)
        return replace(found, limits="") if self.brief else found


def _cell_at(scores: Scores | Differences, place: Place, signed: bool) -> Cell:
    found: Any = scores
    for step in place:
        found = found.get(step) if isinstance(found, dict) else getattr(found, step)
        if found is None:
            return cell(float("nan"))
    return cell(found, cost="cost" in place[-1], signed=signed)


def _file_name(title: str) -> str:
    return title.lower().replace("%", "").replace(" ", "-")
