"""Running training tasks on a Ray cluster."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from dermtail.cluster import RETRIES, Cluster
from dermtail.data.cache import cache_root, new_mark
from dermtail.data.images.packed import PackedImage
from dermtail.errors import DermtailError, first_line
from dermtail.feature_cache import computing
from dermtail.networks.loading.registered import REGISTERED, Maker
from dermtail.networks.runtime import Runtime, choose_runtime
from dermtail.progress import Progress, Step, silent
from dermtail.training.distributed import SINGLE_PROCESS
from dermtail.training.execution.input_cache import InputCache
from dermtail.training.execution.runner import Failures, Runner, cause_of
from dermtail.training.execution.tasks import TrainingTask
from dermtail.training.methods import BUILT_IN, METHODS, Method


@dataclass(frozen=True)
class _Driver:
    """What a worker must know of the process that gave the command.

    ``mark`` is a file's name in its cache, and ``runtime`` computed the features there.
    """

    methods: Mapping[str, Method]
    backbones: Mapping[str, Maker]
    folder: Path
    mark: str
    runtime: str


def train_on(
    cluster: Cluster, tasks: Sequence[TrainingTask], runtime: Runtime, progress: Progress
) -> tuple[Failures, list[TrainingTask]]:
    """The failures, and the tasks that were declined, by workers that don't share this process's cached features.

    A task whose worker dies is started again, and goes on from its checkpoint.
    """
    # Ray retires a GPU's worker after each task, freeing the card, only if `num_gpus` is in the decorator itself.
    remote = ray.remote(num_gpus=cluster.gpus, num_cpus=cluster.cpus, max_retries=RETRIES)(_work)
    own = {name: method for name, method in METHODS.items() if name not in BUILT_IN}
    failures: Failures = {}
    declined = []
    with new_mark() as mark:
        driver = _Driver(own, REGISTERED, Path.cwd(), mark, str(computing(runtime)))
        running: dict[Any, TrainingTask] = {remote.remote(each, cluster, driver): each for each in tasks if each.left()}
        total = len(running)
        try:
            while running:
                progress(Step("Training", total - len(running), total, f"{len(running)} tasks left on the cluster"))
                for ended in ray.wait(list(running), timeout=5)[0]:
                    if (outcome := _outcome(ended, task := running.pop(ended))) is None:
                        declined.append(task)
                    failures |= outcome or {}
        finally:
            for each in running:
                ray.cancel(each, force=True)
    progress(Step("Training", total, total))
    return failures, [task for task in tasks if any(task is each for each in declined)]


def _work(task: TrainingTask, cluster: Cluster, driver: _Driver) -> dict[str, str] | None:
    """Runs in a worker. Relative paths mean there what they meant to the user."""
    cluster.set_up_worker()
    runtime = choose_runtime(cluster.device, task.run.precision)
    if task.reads_features and not ((cache_root() / driver.mark).exists() and str(runtime) == driver.runtime):
        return None
    first = image.file if isinstance(image := task.dataset.images[0], PackedImage) else image
    needed = driver.folder / first if isinstance(first, Path) else driver.folder
    if not (driver.folder.is_dir() and needed.exists()):
        raise DermtailError(f"A worker can't see {needed}. Run from a folder that all share.")
    os.chdir(driver.folder)
    METHODS.update(driver.methods)
    REGISTERED.update(driver.backbones)
    failures = Runner(InputCache(task.dataset, runtime), runtime, SINGLE_PROCESS, silent).train([task])
    return {name: cause_of(error) for name, error in failures.items()}


def _outcome(future: Any, task: TrainingTask) -> Failures | None:
    try:
        if (causes := ray.get(future)) is None:
            return None
        usual = "A worker's result is not in the run's folder. Give --out a place that all the machines share."
    except RayTaskError as error:
        causes, usual = {}, cause_of(error.cause)
    except RayError as error:
        causes, usual = {}, f"Ray gave up: {first_line(error)}"
    return {name: DermtailError(causes.get(name, usual)) for names in task.left().values() for name in names}
