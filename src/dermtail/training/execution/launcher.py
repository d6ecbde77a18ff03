"""Where networks train: in this process, in the processes of ``torchrun``, or on a Ray cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dermtail import notes
from dermtail.cluster import Cluster, current_cluster, on_cluster
from dermtail.errors import DermtailError
from dermtail.networks.runtime import Runtime, choose_runtime
from dermtail.progress import Progress
from dermtail.training.distributed import SINGLE_PROCESS, World, local_device, process_group, under_torchrun
from dermtail.training.execution.input_cache import InputCache
from dermtail.training.execution.runner import Failures, Runner
from dermtail.training.execution.tasks import TrainingTask


@dataclass(frozen=True)
class Launcher:
    """``device`` is this process's own."""

    device: str
    world: World = SINGLE_PROCESS
    cluster: Cluster | None = None

    @property
    def accelerated(self) -> bool:
        return bool(self.cluster.gpus) if self.cluster else choose_runtime(self.device).accelerated

    def runtime(self, precision: str) -> Runtime:
        return choose_runtime(self.device, precision)

    def describe(self, precision: str) -> str:
        if self.cluster:
            return f"Ray, with {'a GPU' if self.cluster.gpus else f'{self.cluster.cpus} cores'} for each task"
        return str(self.runtime(precision))

    def train(self, tasks: Sequence[TrainingTask], inputs: InputCache, progress: Progress) -> Failures:
        """A cluster shares out the features by images, and then the networks by members."""
        runtime, failures = self.runtime(tasks[0].run.precision), Failures()
        if self.cluster:
            from dermtail.training.execution.cluster import train_on

            for task in tasks:
                if task.reads_features and task.left():
                    inputs.fill(task, progress)
            failures, tasks = train_on(self.cluster, tasks, runtime, progress)
            if tasks:
                notes.remark("The heads train on this machine, whose cache of features the workers don't share.")
        return failures | Runner(inputs, runtime, self.world, progress).train(tasks)


@contextmanager
def launch(device: str, ray: str | None) -> Iterator[Launcher]:
    if ray is None:
        with process_group(choose_runtime(device := local_device(device)).device) as world:
            yield Launcher(device, world)
        return
    if under_torchrun():
        raise DermtailError("torchrun spreads one network, and --ray spreads the members. Use one of them.")
    with on_cluster(ray, device) as own:
        yield Launcher(own, cluster=current_cluster())
