"""Running training tasks on a Ray cluster."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import torch
from ray.exceptions import RayError, RayTaskError

from dermtail.allocator import keep_freed_memory
from dermtail.errors import DermtailError, first_line
from dermtail.networks.loading.registered import REGISTERED, Registration
from dermtail.networks.runtime import choose_runtime
from dermtail.progress import Progress, Step, silent
from dermtail.training.distributed import SINGLE_PROCESS
from dermtail.training.execution.input_cache import InputCache
from dermtail.training.execution.runner import Failures, Runner, cause_of
from dermtail.training.execution.tasks import TrainingTask
from dermtail.training.methods import BUILT_IN, METHODS, Method

_RETRIES = 3


@dataclass(frozen=True)
class Cluster:
    """What each task takes."""

    gpus: int
    cpus: int

    def train(self, tasks: Sequence[TrainingTask], progress: Progress) -> Failures:
        """A task whose worker dies is started again, and goes on from its checkpoint."""
        # Ray retires a GPU's worker after each task, freeing the card, only if `num_gpus` is in the decorator itself.
        remote = ray.remote(num_gpus=self.gpus, num_cpus=self.cpus, max_retries=_RETRIES)(_work)
        own = {name: method for name, method in METHODS.items() if name not in BUILT_IN}
        running: dict[Any, TrainingTask] = {
            remote.remote(each, self, own, REGISTERED, Path.cwd()): each for each in tasks if each.left()
        }
        failures: Failures = {}
        total = len(running)
        try:
            while running:
                progress(Step("Training", total - len(running), total, f"{len(running)} tasks left on the cluster"))
                for ended in ray.wait(list(running), timeout=5)[0]:
                    failures |= _outcome(ended, running.pop(ended))
        finally:
            for each in running:
                ray.cancel(each, force=True)
        progress(Step("Training", total, total))
        return failures


@contextlib.contextmanager
def connected(address: str, device: str) -> Iterator[Cluster]:
    """A connection that the program has made already is used, and left open."""
    if device not in ("auto", "cpu", "cuda"):
        raise DermtailError(f"Ray gives each task its device. Choose auto, cpu or cuda, in place of '{device}'.")
    if ours := not ray.is_initialized():
        try:
            ray.init(address, logging_level="warning", log_to_driver=False)
        except (OSError, ValueError, RuntimeError, RayError) as error:
            raise DermtailError(
                f"Cannot reach a Ray cluster at '{address}': {first_line(error)} Start one with `ray start --head`."
            ) from error
    try:
        yield _sized([node["Resources"] for node in ray.nodes() if node["Alive"]], device, torch.get_num_threads())
    finally:
        if ours:
            ray.shutdown()


def _sized(nodes: Sequence[Mapping[str, float]], device: str, threads: int) -> Cluster:
    """A GPU with its share of the cores; or as many cores as this process has threads, which gives the same sums."""
    shares = [node.get("CPU", 0) // node["GPU"] for node in nodes if node.get("GPU")]
    if device == "cuda" or (device == "auto" and shares):
        return Cluster(1, max(1, int(min(shares, default=1))))
    return Cluster(0, min(threads, int(max(node.get("CPU", 0) for node in nodes)) or threads))


def _work(
    task: TrainingTask,
    cluster: Cluster,
    methods: Mapping[str, Method],
    backbones: Mapping[str, Registration],
    folder: Path,
) -> dict[str, str]:
    """Runs in a worker. Relative paths mean there what they meant to the user."""
    first = task.dataset.images[0]
    needed = folder / first if isinstance(first, Path) else folder
    if not (folder.is_dir() and needed.exists()):
        raise DermtailError(f"A worker can't see {needed}. Run from a folder that all share.")
    os.chdir(folder)
    METHODS.update(methods)
    REGISTERED.update(backbones)
    keep_freed_memory()
    torch.set_num_threads(cluster.cpus)
    runtime = choose_runtime("cuda" if cluster.gpus else "cpu", task.run.precision)
    failures = Runner(InputCache(task.dataset, runtime), runtime, SINGLE_PROCESS, silent).train([task])
    return {name: cause_of(error) for name, error in failures.items()}


def _outcome(future: Any, task: TrainingTask) -> Failures:
    try:
        causes: dict[str, str] = ray.get(future)
        usual = "A worker's result is not in the run's folder. Give --out a place that all the machines share."
    except RayTaskError as error:
        causes, usual = {}, cause_of(error.cause)
    except RayError as error:
        causes, usual = {}, f"Ray gave up: {first_line(error)}"
    return {name: DermtailError(causes.get(name, usual)) for names in task.left().values() for name in names}
