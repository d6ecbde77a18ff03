"""``dermtail study long-tail``, ``ablation`` and ``leakage``: the first paper's experiments, on any data."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from dermtail import notes
from dermtail.data.collection import ImageSet, LabelInputs, open_images
from dermtail.data.dataset import Dataset
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.preparation import DataOptions
from dermtail.data.tables.frames import TableInput, frame_html
from dermtail.errors import DermtailError, listing
from dermtail.files import StrPath
from dermtail.pipeline.plan import remark_on_caps
from dermtail.progress import Progress, Step, silent
from dermtail.report import study_figures
from dermtail.report.method_study import StudyPage, write_method_study
from dermtail.studies import paper_figures
from dermtail.studies.design import Arm, Design, RunSpec
from dermtail.studies.runs import StudyFolder
from dermtail.studies.tables import Tables, tabulate, tiers_of
from dermtail.training.distributed import under_torchrun
from dermtail.training.execution.launcher import launch
from dermtail.training.execution.study_store import RunResult
from dermtail.training.methods import BUILT_IN, METHODS

_PAPERS = "lf-lc"
_ABLATIONS = ("cross-entropy-lc", "lf-drw")


class StudyOptions(ReadingOptions, total=False):
    """The further keywords of the studies of methods. They also take the `ReadingOptions`.

    Attributes:
        recipe: A recipe's name, or a TOML file. Each run is one network, with the settings of its first member.
        settings: Recipe keys to change, such as `{"epochs": 5}`. This is `--set`.
        duplicates: An audit's folder or `pairs.csv`, to add or overrule near-duplicates; `"none"` skips the search.
        skip_bad: Leave out missing or unreadable images and list them, where otherwise they are an error.
        overwrite: Start the study again, where otherwise it resumes.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        ray: The address of a Ray cluster to train on, such as `"auto"`.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.
    """

    recipe: StrPath | None
    settings: Mapping[str, Any] | None
    duplicates: TableInput | None
    skip_bad: bool
    overwrite: bool
    device: str
    ray: str | None
    progress: Progress


@dataclass(frozen=True)
class MethodStudy(Tables):
    """The result of a study of methods.

    Attributes:
        table: Means, deviations and gains, with a row for each method and way of deciding.
        runs: The figures of each seed.
        report: The HTML report.
    """

    report: Path

    def _repr_html_(self) -> str:
        return frame_html(self.table, f"The report is {self.report}")

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints; an undefined figure is ``None``."""
        frames = {"table": self.table.astype(object), "runs": self.runs.astype(object)}
        records = {name: frame.where(frame.notna(), None).to_dict("records") for name, frame in frames.items()}
        return records | {"report": str(self.report)}


@notes.gathering()
def study_long_tail(
    images: ImageSet,
    labels: LabelInputs = (),
    *,
    out: StrPath,
    methods: str | Sequence[str] = (),
    seeds: int = 10,
    split: TableInput | None = None,
    allow_leak: bool = False,
    **options: Unpack[StudyOptions],
) -> MethodStudy:
    """Compare long-tail methods, as the first paper's Table 2 does. Each is trained with each seed on one split.

    Args:
        images: The folder of images, a `SOURCES.toml`, or images in memory.
        labels: One or more label tables, as paths or data frames. Without any, `images` holds one folder for each
            class.
        out: The study's folder. If it holds this study already, the study resumes.
        methods: The methods; by default, all but the ablations. They are compared with `lf-lc` or, without that, with
            the first.
        seeds: How many times each method is trained.
        split: A table with the columns `image` and `split`. By default a new split is made, by patient or lesion.
        allow_leak: Accept a `split` that has a patient, a lesion or copies on two sides.
        **options: `recipe`, `settings`, `duplicates`, `skip_bad`, `overwrite`, `device`, `ray` and `progress`, and how
            to read the tables. See `StudyOptions`.

    Returns:
        Each method's scores and gains.

    Raises:
        DermtailError: The data or a setting is unusable, `out` holds another study, or a run fails.
    """
    with _begun("long-tail", images, labels, Path(out), seeds, **options) as study:
        if not (names := _names(methods)):
            names = [name for name in BUILT_IN if name not in _ABLATIONS]
            if study.design.member.has_prefix:
                unfit = [name for name in names if METHODS[name].needs_images]
                notes.remark(f"Frozen features leave out {listing(unfit)}, which edits images.")
                names = [name for name in names if name not in unfit]
        main = _PAPERS if _PAPERS in names else names[0]
        arms = [Arm(name, study.design.member_with(name), None if name == main else main) for name in names]
        return study.on_one_split(arms, split, allow_leak)


@notes.gathering()
def study_ablation(
    images: ImageSet,
    labels: LabelInputs = (),
    *,
    out: StrPath,
    seeds: int = 10,
    split: TableInput | None = None,
    allow_leak: bool = False,
    **options: Unpack[StudyOptions],
) -> MethodStudy:
    """Take the first paper's method apart: Lf against cross-entropy, Lc's extra term, and δ from 10 to 1e7.

    Args:
        images: The folder of images, a `SOURCES.toml`, or images in memory.
        labels: One or more label tables, as paths or data frames. Without any, `images` holds one folder for each
            class.
        out: The study's folder. If it holds this study already, the study resumes.
        seeds: How many times each method is trained.
        split: A table with the columns `image` and `split`. By default a new split is made, by patient or lesion.
        allow_leak: Accept a `split` that has a patient, a lesion or copies on two sides.
        **options: `recipe`, `settings`, `duplicates`, `skip_bad`, `overwrite`, `device`, `ray` and `progress`, and how
            to read the tables. See `StudyOptions`.

    Returns:
        Each variant's scores and gains.

    Raises:
        DermtailError: The data or a setting is unusable, `out` holds another study, or a run fails.
    """
    with _begun("ablation", images, labels, Path(out), seeds, **options) as study:
        member = study.design.member_with
        against = {"cross-entropy": None, "lf": "cross-entropy", _PAPERS: None}
        against |= dict.fromkeys((*_ABLATIONS, "cross-entropy-drw"), _PAPERS)
        arms = [Arm(name, member(name), other) for name, other in against.items()]
        arms += [
            Arm(f"{_PAPERS}-delta-1e{power}", member(_PAPERS, delta=10.0**power), _PAPERS)
            for power in range(1, 8)
            if 10.0**power != study.design.member.delta
        ]
        return study.on_one_split(arms, split, allow_leak)


@notes.gathering()
def study_leakage(
    images: ImageSet,
    labels: LabelInputs = (),
    *,
    out: StrPath,
    methods: str | Sequence[str] = (),
    seeds: int = 10,
    **options: Unpack[StudyOptions],
) -> MethodStudy:
    """Measure what a split by image adds to the scores of a split by lesion or patient.

    Args:
        images: The folder of images, a `SOURCES.toml`, or images in memory.
        labels: One or more label tables, as paths or data frames. Without any, `images` holds one folder for each
            class.
        out: The study's folder. If it holds this study already, the study resumes.
        methods: The methods; by default, the recipe's.
        seeds: How many splits of each kind are drawn.
        **options: `recipe`, `settings`, `duplicates`, `skip_bad`, `overwrite`, `device`, `ray` and `progress`, and how
            to read the tables. See `StudyOptions`.

    Returns:
        The scores under each kind of split, and their difference.

    Raises:
        DermtailError: No lesion or patient ids are known, the data is unusable, `out` holds another study, or a run
            fails.
    """
    with _begun("leakage", images, labels, Path(out), seeds, **options) as study:
        design = study.design
        members = {name: design.member_with(name) for name in _names(methods) or [design.member.method]}
        dataset = study.unsplit()
        if (unit := dataset.labels.unit) == "image":
            raise DermtailError(
                "No lesion or patient ids are known, so no split can keep them apart. Give them in --labels."
            )
        arms = {
            False: [Arm(f"{name}-by-{unit}", member) for name, member in members.items()],
            True: [Arm(f"{name}-by-image", member, f"{name}-by-{unit}") for name, member in members.items()],
        }
        splits = {(seed, by): design.new_split(dataset, by, seed) for seed in design.seeds for by in arms}
        return study.run(
            [RunSpec(arm, seed, split) for (seed, by), split in splits.items() for arm in arms[by]], dataset
        )


def _names(methods: str | Sequence[str]) -> list[str]:
    given = methods.split(",") if isinstance(methods, str) else methods
    return list(dict.fromkeys(name.strip().lower() for name in given if name.strip()))


def _warn_of_first_stages(specs: Sequence[RunSpec], runs: Sequence[RunResult]) -> None:
    early = Counter(
        spec.arm.name
        for spec, run in zip(specs, runs, strict=True)
        if len(METHODS[spec.arm.member.method].stages) > 1 and run.kept.stage == run.history[0].stage
    )
    if early:
        notes.warn(
            "Some runs kept an epoch of their first stage, so the later stages played no part in their scores: "
            f"{', '.join(f'{count} of {name}' for name, count in early.items())}."
        )


@contextmanager
def _begun(
    kind: str,
    images: ImageSet,
    labels: LabelInputs,
    out: Path,
    seeds: int,
    *,
    recipe: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    duplicates: TableInput | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    ray: str | None = None,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Iterator["_Study"]:
    if under_torchrun():
        raise DermtailError("A study is spread by its runs, with --ray. Start it without torchrun.")
    folder = StudyFolder(out, overwrite)
    with folder.workdir.held(), launch(device, ray) as launcher:
        design = Design(recipe, settings, seeds, launcher)
        reading = Reading(**options)
        data = DataOptions(*open_images(images, labels, reading), reading, duplicates, skip_bad)
        if data.has_embeddings:
            raise DermtailError("This study takes images, and not their embeddings. Give the folder of images.")
        yield _Study(kind, folder, design, data, progress)


class _Study:
    def __init__(self, kind: str, folder: StudyFolder, design: Design, data: DataOptions, progress: Progress) -> None:
        self._kind, self._folder, self._data, self._progress = kind, folder, data, progress
        self.design = design

    def unsplit(self) -> Dataset:
        return self.design.unsplit(self._data, self._progress)

    def on_one_split(self, arms: Sequence[Arm], file: TableInput | None, allow_leak: bool) -> MethodStudy:
        dataset, split = self.design.on_one_split(self._data, file, allow_leak, self._progress)
        return self.run([RunSpec(arm, seed, split) for seed in self.design.seeds for arm in arms], dataset)

    def run(self, specs: Sequence[RunSpec], dataset: Dataset) -> MethodStudy:
        design, first = self.design, specs[0]
        if len(design.seeds) == 1:
            notes.warn("There is one seed, so no interval counts the chance in training. Add more with --seeds.")
        remark_on_caps(design.recipe, first.split)
        runs = self._folder.runs(self._kind, specs, design, dataset, self._progress)
        _warn_of_first_stages(specs, runs)
        self._progress(Step("Scoring and drawing", 0, 1))
        tiers = tiers_of(first.split.counts("train"))
        tables = tabulate(specs, runs, tiers)
        figures = {
            "scores": study_figures.scores(tables.table, tables.runs),
            "classes": paper_figures.class_tail(first),
        }
        if self._kind != "leakage":
            figures["losses"] = paper_figures.loss_curves(design.member.delta)
        if self._kind == "long-tail":
            figures |= paper_figures.of_networks(specs, runs)
        settings = design.member.model_dump(mode="json", exclude={"method", "seed"})
        settings["device"] = design.launcher.describe(design.recipe.run.precision)
        page = StudyPage(self._kind, tables.table, tables.runs, first.split, tiers, figures, settings, notes.current())
        write_method_study(self._folder.out, page)
        self._progress(Step("Scoring and drawing", 1, 1))
        return MethodStudy(tables.table, tables.runs, self._folder.out / "report.html")
