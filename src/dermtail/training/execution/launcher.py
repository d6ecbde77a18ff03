"""Where networks train: in this process, in the processes of ``torchrun``, or on a Ray cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING

from dermtail.errors import DermtailError
from dermtail.networks.runtime import Runtime, choose_runtime
from dermtail.progress import Progress
from dermtail.training.distributed import SOLO, Team, joined, launched, own_device
from dermtail.training.execution.input_cache import Supplies
from dermtail.training.execution.runner import Failures, Pool
from dermtail.training.execution.tasks import Order

if TYPE_CHECKING:
    from dermtail.training.execution.cluster import Cluster


@dataclass(frozen=True)
class Workers:
    """``device`` is this process's own."""

    device: str
    team: Team = SOLO
    cluster: "Cluster | None" = None

    @property
    def accelerated(self) -> bool:
        return bool(self.cluster.gpus) if self.cluster else choose_runtime(self.device).accelerated

    def runtime(self, precision: str) -> Runtime:
        return choose_runtime(self.device, precision)

    def describe(self, precision: str) -> str:
        if self.cluster:
            return f"Ray, with {'a GPU' if self.cluster.gpus else f'{self.cluster.cpus} cores'} for each task"
        return str(self.runtime(precision))

    def train(self, orders: Sequence[Order], supplies: Supplies, progress: Progress) -> Failures:
        if self.cluster:
            return self.cluster.train(orders, progress)
        return Pool(supplies, self.runtime(orders[0].run.precision), self.team, progress).train(orders)


@contextmanager
def hired(device: str, ray: str | None) -> Iterator[Workers]:
    if ray is None:
        with joined(choose_runtime(device := own_device(device)).device) as team:
            yield Workers(device, team)
        return
    if launched():
        raise DermtailError("torchrun spreads one network, and --ray spreads the members. Use one of them.")
    if not find_spec("ray"):
        raise DermtailError("--ray needs Ray. Install dermtail with the extra 'cluster': pip install '.[cluster]'.")
    from dermtail.training.execution.cluster import connected

    with connected(ray, device) as cluster:
        yield Workers("cpu", cluster=cluster)
