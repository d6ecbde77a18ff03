"""``dermtail study long-tail``, ``ablation`` and ``leakage``: the first paper's experiments, on any data."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

from dermtail import notes
from dermtail.data.collection import ImageSet, LabelInputs, open_images
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.preparation import DataOptions
from dermtail.data.tables.frames import TableInput
from dermtail.errors import DermtailError, listing
from dermtail.files import StrPath
from dermtail.pipeline.plan import default_recipe
from dermtail.progress import Progress, silent
from dermtail.studies.design import Design, MethodStudy
from dermtail.studies.runs import Arm, open_study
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
    with _opened("long-tail", images, labels, Path(out), seeds, **options) as study:
        if not (names := _names(methods)):
            names = [name for name in BUILT_IN if name not in _ABLATIONS]
            if study.member.frozen:
                unfit = [name for name in names if METHODS[name].needs_images]
                notes.remark(f"Frozen features leave out {listing(unfit)}, which edits images.")
                names = [name for name in names if name not in unfit]
        main = _PAPERS if _PAPERS in names else names[0]
        arms = [Arm(name, study.member_with(name), None if name == main else main) for name in names]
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
    with _opened("ablation", images, labels, Path(out), seeds, **options) as study:
        member = study.member_with
        against = {"cross-entropy": None, "lf": "cross-entropy", _PAPERS: None}
        against |= dict.fromkeys((*_ABLATIONS, "cross-entropy-drw"), _PAPERS)
        arms = [Arm(name, member(name), other) for name, other in against.items()]
        arms += [
            Arm(f"{_PAPERS}-delta-1e{power}", member(_PAPERS, delta=10.0**power), _PAPERS)
            for power in range(1, 8)
            if 10.0**power != study.member.delta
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
    with _opened("leakage", images, labels, Path(out), seeds, **options) as study:
        return study.on_both_kinds_of_split(_names(methods) or [study.member.method])


def _names(methods: str | Sequence[str]) -> list[str]:
    given = methods.split(",") if isinstance(methods, str) else methods
    return list(dict.fromkeys(name.strip().lower() for name in given if name.strip()))


@contextmanager
def _opened(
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
) -> Iterator[Design]:
    with open_study(out, overwrite, device, ray, progress) as folder:
        reading = Reading(**options)
        data = DataOptions(*open_images(images, labels, reading), reading, duplicates, skip_bad)
        if data.has_embeddings:
            raise DermtailError("This study takes images, and not their embeddings. Give the folder of images.")
        recipe = default_recipe(folder.launcher) if recipe is None else recipe
        yield Design(kind, folder, data, recipe, settings or {}, seeds)
