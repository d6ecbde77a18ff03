"""``dermtail train``: the members train, wherever they are to, and the run that ends the last one writes the model."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Unpack

from dermtail import notes
from dermtail.data.collection import ImageSet, LabelInputs, open_images
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.names import as_names
from dermtail.data.preparation import DataOptions, case_columns
from dermtail.data.tables.frames import TableInput
from dermtail.errors import DermtailError
from dermtail.files import StrPath, discard
from dermtail.model.destination import Destination
from dermtail.model.model import ModelInput
from dermtail.model.policy import Policy
from dermtail.pipeline.assembly import assemble_pool
from dermtail.pipeline.plan import Plan, PlanOptions, make_plan, overrides
from dermtail.pipeline.scored_fusion import Result
from dermtail.progress import Progress, Step, silent
from dermtail.training.execution.input_cache import InputCache
from dermtail.training.execution.launcher import Launcher, launch
from dermtail.training.execution.run_store import RunStore
from dermtail.training.execution.runner import report_failures
from dermtail.training.execution.tasks import tasks_for
from dermtail.workdir import BusyError, WorkDir

_SECONDS_FOR_A_TURN = 120  # The jobs of an array start together, and each holds the folder for a moment.


@notes.gathering()
def train(
    images: ImageSet,
    labels: LabelInputs = (),
    *,
    out: StrPath,
    per: str = "image",
    modality: str | None = None,
    metadata: str | Sequence[str] = (),
    split: TableInput | None = None,
    hold_out: str | Sequence[str] = (),
    recipe: StrPath | None = None,
    teacher: ModelInput | None = None,
    settings: Mapping[str, Any] | None = None,
    cost: TableInput | None = None,
    rewards: TableInput | None = None,
    malignant: Sequence[str] = (),
    refer: float | None = None,
    min_sensitivity: Mapping[str, float] | None = None,
    duplicates: TableInput | None = None,
    skip_bad: bool = False,
    allow_leak: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    ray: str | None = None,
    member: int | str | None = None,
    title: str | None = None,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Result | None:
    """Train a recipe's members, fuse and calibrate them, and write a model folder with its report.

    If an earlier call with the same arguments was stopped, this one resumes it.

    Args:
        images: The folder of images, a `SOURCES.toml`, a table of embeddings, or images in memory.
        labels: One or more label tables, as paths or data frames. Without any, `images` holds one folder for each
            class.
        out: The model folder to write. The records of its cases go beside it, in `OUT.records`.
        per: What one row is: an `"image"`, or a `"lesion"` with all its images.
        modality: The column that gives each image's kind, such as dermoscopic or close-up.
        metadata: The columns that are inputs beside the images, such as `["age", "sex"]`.
        split: A table with the columns `image` and `split`. By default a new split is made, by patient or lesion.
        hold_out: The sources of a `SOURCES.toml` that form the whole test set.
        recipe: A recipe's name, or a TOML file. The default is `"best"` on an accelerator, and `"quick"` without one or
            for embeddings.
        teacher: A model to distil, which was trained on the same images and labels. The members learn its
            probabilities, on its own split and folds. The default recipe is then `"student"`.
        settings: Recipe keys to change, such as `{"epochs": 5}`. This is `--set`.
        cost: What each mistake costs: `"balanced"`, `"accuracy"`, `"macro-f1"`, `"csaf-a"`, `"csaf-b"`, or a table. The
            default is `"cancer-first"`, unless a recipe names another.
        rewards: In place of `cost`, a table in which higher is better.
        refer: The share of all cancers to be referred, by a threshold that the model stores. The default is 0.95.
        min_sensitivity: Floors for the model to store: the least share to find of some classes, as in `{"MEL": 0.9}`.
        malignant: The classes that are cancers. By default they are known by their names.
        duplicates: An audit's folder or `pairs.csv`, to add or overrule near-duplicates; `"none"` skips the search.
        skip_bad: Leave out missing or unreadable images and list them, where otherwise they are an error.
        allow_leak: Accept a `split` that has a patient, a lesion or copies on two sides.
        overwrite: Replace an earlier model in `out`, and any unfinished members that have other settings.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        ray: The address of a Ray cluster to train on, such as `"auto"`.
        member: Train only this member, by its name or its number from 1, as one job of a job array.
        title: The report's title.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.
        **options: How to read the tables: `id_column`, `label_column`, `group_column`, `encoding`, `class_map`, `drop`
            and `where`. See `ReadingOptions`.

    Returns:
        The model's scores and the paths of its folder and report. It is `None` only in a process that leaves the model
        to another: with `member` while other members are unfinished, and in all but the first process of `torchrun`.

    Raises:
        DermtailError: An image, a table or a setting is unusable, the split leaks, `out` is taken, or a member fails.
            Members that finished are kept for the next call.

    Example:
        ```python
        result = dermtail.train("images", "labels.csv", settings={"epochs": 5}, out="model")
        print(result.val.balanced_accuracy.value, result.report)
        ```
    """
    output = Destination(Path(out), overwrite, WorkDir(Path(out).resolve()).work)
    output.check()
    reading = Reading(**options)
    columns = case_columns(per, modality, metadata, reading)
    data = DataOptions(*open_images(images, labels, reading), reading, duplicates, skip_bad, columns)
    policy = Policy(refer, min_sensitivity or {})
    asked = PlanOptions(
        data,
        recipe,
        overrides(settings, malignant),
        split,
        allow_leak,
        cost,
        rewards,
        as_names(hold_out),
        policy,
        teacher,
    )
    with launch(device, ray) as launcher:
        planned = make_plan(asked, launcher, progress)
        output.check(apart_from=planned.parent_models())
        run = _Run(planned, output, title, launcher, progress)
        names = list(planned.recipe.members) if member is None else [_chosen(member, list(planned.recipe.members))]
        if not launcher.world.is_main:
            run.train(names)
            return None
        return run.whole(names) if member is None else run.alone(names[0])


class _Run:
    def __init__(
        self, planned: Plan, output: Destination, title: str | None, launcher: Launcher, progress: Progress
    ) -> None:
        self._plan, self._output, self._launcher, self._progress = planned, output, launcher, progress
        self._workdir = WorkDir(output.folder.resolve())
        self._title = title or f"Model report: {self._workdir.out.name}"
        parents = [parent.checksum for parent in planned.parents()]
        self._store = RunStore(self._workdir, planned.recipe, planned.dataset, planned.split, planned.folds, parents)

    def whole(self, names: Sequence[str]) -> Result:
        with self._workdir.held():
            try:
                self._open(names)
                self.train(names)
                return self._deliver()
            finally:
                self._store.tidy()

    def alone(self, name: str) -> Result | None:
        with ExitStack() as own:
            with self._workdir.held(_SECONDS_FOR_A_TURN):
                self._open([name])
                own.enter_context(self._workdir.holding(self._store.keys[name]))
            self.train([name])
        with suppress(BusyError), self._workdir.held(_SECONDS_FOR_A_TURN):
            if len(self._store.finished_members()) == len(self._plan.recipe.members):
                return self._deliver()
        notes.remark(f"{name} is trained. The job that finishes the last member writes {self._output.folder}.")
        return None

    def train(self, names: Sequence[str]) -> None:
        planned, run, root = self._plan, self._plan.recipe.run, self._workdir.root
        members = {name: planned.recipe.members[name] for name in names}
        lessons = (
            planned.teacher.lessons(planned.dataset, members.values(), self._progress) if planned.teacher else None
        )
        test = planned.split.rows("test")
        tasks = tasks_for(members, run, planned.dataset, planned.folds, test, self._store, lessons)
        inputs = InputCache(planned.dataset, self._launcher.runtime(run.precision))
        if self._launcher.world.is_main:
            inputs.announce_space(tasks, root, keeps_weights=True)
            self._store.hold_to(inputs.revisions(tasks), self._output.overwrite)
        failures = self._launcher.train(tasks, inputs, self._progress)
        remedy = f"The other members are kept in {root}. Mend the cause, or take the failed ones out of the recipe."
        report_failures(failures, remedy if self._store.finished_members() else "")

    def _open(self, names: Sequence[str]) -> None:
        self._output.check()  # Another run may have ended since the first look.
        self._store.open(names, self._output.overwrite)

    def _deliver(self) -> Result:
        self._progress(Step("Fusing and reporting", 0, 1))
        self._store.check_whole()
        pool, outcome = assemble_pool(self._plan, self._store, self._title, self._progress)
        pool.save(self._output)
        discard(self._workdir.work)
        self._progress(Step("Fusing and reporting", 1, 1))
        return outcome.result(self._output.folder)


def _chosen(member: int | str, names: Sequence[str]) -> str:
    known = {str(number): name for number, name in enumerate(names, 1)} | {name: name for name in names}
    if str(member) not in known:
        raise DermtailError(
            f"There is no member '{member}'. Give a number from 1 to {len(names)}, or a name; --dry-run lists them."
        )
    return known[str(member)]
