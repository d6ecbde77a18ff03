"""What a study of training methods compares, and on which data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dermtail import notes
from dermtail.data.dataset import Dataset
from dermtail.data.preparation import DataOptions, load_and_split, load_data
from dermtail.data.split import Split, make_split
from dermtail.data.tables.frames import TableInput
from dermtail.errors import DermtailError
from dermtail.files import StrPath
from dermtail.pipeline.plan import default_recipe
from dermtail.progress import Progress
from dermtail.training.execution.launcher import Launcher
from dermtail.training.recipe import Recipe, for_classes, load_recipe
from dermtail.training.settings import MemberSettings

_OWN_KEYS = {
    "method": "Name the methods with --methods.",
    "seed": "Give their number with --seeds.",
    "folds": "It trains on the training part, and scores the test part.",
} | dict.fromkeys(("cost", "rule"), "It scores balanced accuracy, by the argmax and after calibration.")


@dataclass(frozen=True)
class Arm:
    """One row of a study's table. ``member`` has no seed yet; ``against`` names the arm that it is compared with."""

    name: str
    member: MemberSettings
    against: str | None = None


@dataclass(frozen=True)
class RunSpec:
    """One network of an arm."""

    arm: Arm
    seed: int
    split: Split

    @property
    def key(self) -> str:
        return f"{self.arm.name}-seed{self.seed}"


class Design:
    """The recipe, cut down to its first member on one validation part, and the data."""

    def __init__(
        self, recipe: StrPath | None, settings: Mapping[str, Any] | None, seeds: int, launcher: Launcher
    ) -> None:
        if seeds < 1:
            raise DermtailError(f"--seeds is {seeds}. Give a number from 1 up.")
        for key in _OWN_KEYS.keys() & (settings or {}).keys():
            raise DermtailError(f"A study sets '{key}' itself. {_OWN_KEYS[key]}")
        self.seeds = range(seeds)
        self._source = default_recipe(launcher) if recipe is None else recipe
        self._settings = dict(settings or {})
        whole = load_recipe(self._source, settings)
        name, self.member = next(iter(whole.members.items()))
        self.recipe = Recipe(whole.name, whole.run.model_copy(update={"folds": 1}), {name: self.member})
        if len(whole.members) > 1 or whole.run.folds > 1:
            notes.remark(f"Each run is one network, with the settings of the recipe's first member, {name}.")
        self.launcher = launcher

    def member_with(self, method: str, **changes: float) -> MemberSettings:
        """The first member under another method, checked as any recipe is."""
        load_recipe(self._source, self._settings | {"method": method, "frozen": self.member.has_prefix})
        return self.member.model_copy(update={"method": method, **changes})

    def on_one_split(
        self, data: DataOptions, file: TableInput | None, allow_leak: bool, progress: Progress
    ) -> tuple[Dataset, Split]:
        dataset, split = load_and_split(data, self.recipe.run.split_options(file, allow_leak), progress)
        for_classes(self.recipe, dataset.labels.classes)
        return dataset, _whole(split)

    def unsplit(self, data: DataOptions, progress: Progress) -> Dataset:
        dataset = load_data(data, self.recipe.run.split_by, progress)
        for_classes(self.recipe, dataset.labels.classes)
        return dataset

    def new_split(self, dataset: Dataset, by_image: bool, number: int) -> Split:
        run = self.recipe.run
        return _whole(make_split(dataset.labels, by_image, run.split_seed + number, run.split_shares))


def _whole(split: Split) -> Split:
    if not len(split.rows("test")) or len(set(split.labels.groups[split.rows("val")])) < 2:
        raise DermtailError("A study needs a validation part to calibrate on, and a test part. Give a split with both.")
    return split
