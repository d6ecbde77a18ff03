"""A Ray cluster: connecting to it, and mapping a function over batches there. Ray schedules and retries the tasks.

Inside ``on_cluster``, every ``Extractor`` finds the cluster by ``current_cluster``.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from dermtail.allocator import keep_freed_memory
from dermtail.errors import DermtailError, first_line, require_extra

Item = TypeVar("Item")
Result = TypeVar("Result")
RETRIES = 3
_AHEAD = 3
"""The batches under way for each worker, so that none waits while an earlier batch holds up the order."""


@dataclass(frozen=True)
class Cluster:
    """What each task takes."""

    gpus: int
    cpus: int

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def workers(self) -> int:
        """How many tasks can run at once, on the nodes that are alive now."""
        import ray

        return max(1, int(ray.cluster_resources().get("GPU" if self.gpus else "CPU", 0) // (self.gpus or self.cpus)))

    def share(self, value: Item) -> Callable[[], Item]:
        """A function by which any worker fetches the value. It crosses the network once for each node."""
        import ray

        return partial(_fetched, ray.put(value))

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The results in order, with only a few items in memory for each worker."""
        import ray
        from ray.exceptions import RayError, RayTaskError

        # Without `max_calls`, Ray would retire a GPU's worker, and its loaded networks, after each task.
        remote = ray.remote(num_gpus=self.gpus, num_cpus=self.cpus, max_retries=RETRIES, max_calls=0)(_call)
        running: deque[tuple[Any, Any]] = deque()

        def oldest() -> Result:
            result: Result = ray.get(running[0][0])
            running.popleft()
            return result

        try:
            for item in items:
                given = ray.put(item)  # It is held until its result is here, which a lost node may take with it.
                running.append((remote.remote(self, function, given), given))
                while len(running) >= _AHEAD * self.workers():
                    yield oldest()
            while running:
                yield oldest()
        except RayTaskError as error:
            raise DermtailError(f"A worker failed: {first_line(error.cause)}") from error
        except RayError as error:
            raise DermtailError(f"Ray gave up: {first_line(error)} Give the same command again.") from error
        finally:
            for future, _ in running if ray.is_initialized() else ():
                ray.cancel(future)

    def set_up_worker(self) -> None:
        import torch

        keep_freed_memory()
        torch.set_num_threads(self.cpus)


_current: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


def current_cluster() -> Cluster | None:
    return _current.get()


@contextmanager
def on_cluster(address: str | None, device: str) -> Iterator[str]:
    """Yields the device that is left to this process: the CPU or, with no ``address``, the one that was asked for.

    A connection that the program has made already is used, and left open.
    """
    if address is None:
        yield device
        return
    require_extra("cluster", "ray")
    if device not in ("auto", "cpu", "cuda"):
        raise DermtailError(f"Ray gives each task its device. Choose auto, cpu or cuda, in place of '{device}'.")
    import ray
    import torch
    from ray.exceptions import RayError

    if ours := not ray.is_initialized():
        try:
            ray.init(address, logging_level="warning", log_to_driver=False)
        except (OSError, ValueError, RuntimeError, RayError) as error:
            raise DermtailError(
                f"Cannot reach a Ray cluster at '{address}': {first_line(error)} Start one with `ray start --head`."
            ) from error
    token = _current.set(
        _sized([node["Resources"] for node in ray.nodes() if node["Alive"]], device, torch.get_num_threads())
    )
    try:
        yield "cpu"
    finally:
        _current.reset(token)
        if ours:
            ray.shutdown()


def _sized(nodes: Sequence[Mapping[str, float]], device: str, threads: int) -> Cluster:
    """A GPU with its share of the cores; or as many cores as this process has threads, which gives the same sums."""
    shares = [node.get("CPU", 0) // node["GPU"] for node in nodes if node.get("GPU")]
    if device == "cuda" or (device == "auto" and shares):
        return Cluster(1, max(1, int(min(shares, default=1))))
    return Cluster(0, min(threads, int(max(node.get("CPU", 0) for node in nodes)) or threads))


def _call(cluster: Cluster, function: Callable[[Item], Result], item: Item) -> Result:
    cluster.set_up_worker()
    return function(item)


def _fetched(reference: Any) -> Any:
    import ray

    return ray.get(reference)
