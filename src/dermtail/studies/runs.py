"""Training a study's networks, and keeping each result so that the study can go on where it stopped."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from dermtail import notes
from dermtail.data.dataset import Dataset
from dermtail.errors import DermtailError, listing
from dermtail.files import check_out_folder, discard, new_folder, remove_drafts, reserve
from dermtail.progress import Progress
from dermtail.report.method_study import FILES
from dermtail.studies.design import Design, RunSpec
from dermtail.training.execution.input_cache import InputCache
from dermtail.training.execution.records import Record, changes, data_record, digest, member_record
from dermtail.training.execution.revisions import Revision
from dermtail.training.execution.runner import report_failures
from dermtail.training.execution.study_store import RunResult, StudyStore
from dermtail.training.execution.tasks import TrainingTask, tasks_for
from dermtail.training.loop import divergence_warning
from dermtail.training.methods import BUILT_IN
from dermtail.workdir import WorkDir

FORMAT = 1
_RECORD = "study.json"


class StudyFolder:
    """A folder is made, or its earlier study discarded, only once the data and the backbone have proved usable."""

    def __init__(self, out: Path, overwrite: bool) -> None:
        self.out, self._overwrite, self.workdir = out, overwrite, WorkDir(out.resolve())
        if self._fresh():
            check_out_folder(out, overwrite)

    def runs(
        self, kind: str, specs: Sequence[RunSpec], design: Design, dataset: Dataset, progress: Progress
    ) -> list[RunResult]:
        """Train the runs that have no result yet, saving each as it ends. The caller holds ``workdir``."""
        settings = member_record(design.member, dataset.labels.classes)
        own = {key: value for key, value in settings.items() if key not in ("method", "seed")}
        record = {"kind": kind, **data_record(dataset, specs[0].split, design.recipe.run), **own}
        store = replace(self.store(record), with_features={spec.key for spec in specs if spec.seed == 0})
        if not self._fresh():
            self._remark_on_earlier(specs, store)
        tasks = _tasks(specs, design, dataset, store)
        inputs = InputCache(dataset, design.launcher.runtime(design.recipe.run.precision))
        self.open(record, tasks, inputs, [*FILES, *(store.file(spec.key) for spec in specs)])
        report_failures(
            design.launcher.train(tasks, inputs, progress),
            "Other settings start a new study; to keep the finished runs, leave the method out with --methods.",
        )
        runs = {spec.key: run for spec in specs if (run := store.read(spec.key))}
        if diverged := [key for key, run in runs.items() if run.diverged]:
            notes.warn(divergence_warning(listing(diverged)))
        return list(runs.values())

    def store(self, record: Record, folds: int = 1) -> StudyStore:
        """For the study that ``record`` describes. Another one in the folder is refused."""
        record = {"format": FORMAT, **record}
        if not self._fresh():
            self._check_same(record)
        return StudyStore(self.out, self.workdir.work / "studies" / digest(record)[:16], folds=folds)

    def open(self, record: Record, tasks: Sequence[TrainingTask], inputs: InputCache, files: Sequence[str]) -> None:
        """Ready the folder for the tasks, and for the ``files`` that the study will write."""
        inputs.announce_space(tasks, self.workdir.root, keeps_weights=False)
        if self._fresh():
            self.clear_checkpoints()
            with new_folder(self.out, self._overwrite) as draft:
                (draft / _RECORD).write_text(json.dumps({"format": FORMAT, **record}, indent=1), encoding="utf-8")
        remove_drafts(self.out)
        revisions = {f"backbones/{name}.json": each for name, each in inputs.revisions(tasks).items()}
        is_finished = not any(task.left() for task in tasks)
        for file, now in revisions.items():
            then = Revision.read(self.out / file)
            if is_finished and then and then.commit and then.commit == now.commit:
                revisions[file] = then  # Other libraries may digest the same files otherwise, and nothing is trained.
            elif change := now.change_from(then):
                raise DermtailError(f"{change} Or start the study again, with --overwrite.")
        reserve(self.out, [*files, *revisions])
        for file, now in revisions.items():
            now.write(self.out / file)

    def clear_checkpoints(self) -> None:
        discard(self.workdir.work / "studies")

    def _fresh(self) -> bool:
        return self._overwrite or not (self.out / _RECORD).is_file()

    def _check_same(self, record: Record) -> None:
        remedy = "Give --out another folder, or start again with --overwrite."
        try:
            changed = changes(json.loads((self.out / _RECORD).read_text(encoding="utf-8")), record)
        except (OSError, ValueError, AttributeError) as error:
            raise DermtailError(f"{self.out / _RECORD} is damaged. {remedy}") from error
        if changed:
            raise DermtailError(f"{self.out} holds a study that differs in its {listing(changed)}. {remedy}")

    def _remark_on_earlier(self, specs: Sequence[RunSpec], store: StudyStore) -> None:
        done = {spec.key: spec for spec in specs if store.read(spec.key)}
        notes.remark(f"{len(done)} of the {len(specs)} runs had been finished earlier.")
        if own := {spec.arm.member.method for spec in done.values()} - set(BUILT_IN):
            notes.remark(f"A change to the code of {listing(sorted(own))} can't be noticed. Give it a new name.")
        if others := {file.stem for file in self.out.glob("runs/*.npz")} - {spec.key for spec in specs}:
            notes.remark(
                f"The folder keeps {len(others)} other runs, which the new tables leave out: "
                f"{listing(sorted(others), 3)}. Ask for their methods and seeds too, to see them again."
            )


def _tasks(specs: Sequence[RunSpec], design: Design, dataset: Dataset, store: StudyStore) -> list[TrainingTask]:
    tasks = []
    for _, group in groupby(specs, lambda spec: id(spec.split)):
        own = list(group)
        members = {spec.key: spec.arm.member.model_copy(update={"seed": spec.seed}) for spec in own}
        folds, test = own[0].split.folds(1, by_image=False, seed=0), own[0].split.rows("test")
        tasks += tasks_for(members, design.recipe.run, dataset, folds, test, store)
    return tasks
