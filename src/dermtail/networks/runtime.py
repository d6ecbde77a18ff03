"""The device, and the fastest safe way to compute on it."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from dermtail.errors import DermtailError
from dermtail.networks.devices import choose_device, fast_precision, free_memory

Module = TypeVar("Module", bound=nn.Module)

PRECISIONS = ("auto", "float32", "float16")

_NO_MEMORY = ("out of memory", "DefaultCPUAllocator", "_STATUS_ALLOC_FAILED", "unable to find an engine")
"""cuDNN's search says the last when no algorithm's workspace fits."""


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.device.type}, {str(self.dtype).removeprefix('torch.')}"

    @property
    def accelerated(self) -> bool:
        return self.device.type != "cpu"

    @property
    def inference_batch(self) -> int:
        """A CPU is fastest when a batch's activations stay in its caches."""
        return 64 if self.accelerated else 4

    @property
    def layout(self) -> torch.memory_format:
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    def autocast(self) -> torch.autocast:
        is_half = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if is_half else None, enabled=is_half)

    def loss_scaler(self) -> torch.GradScaler:
        """Small gradients vanish in float16, unless the loss is scaled up. In other precisions it does nothing."""
        return torch.GradScaler(self.device.type, enabled=self.dtype == torch.float16)

    @contextmanager
    def configured(self, training: bool = False) -> Iterator[None]:
        """Set CUDA's own switches for a block, and give the caller's back after it.

        cuDNN would compute float32 in TF32, with 10 bits. Training repeats one shape, which repays timing its kernels.
        """
        cudnn: Any = torch.backends.cudnn
        matmul = torch.backends.cuda.matmul
        with ExitStack() as undo:

            def switch(owner: object, name: str, value: object, before: object) -> None:
                setattr(owner, name, value)
                undo.callback(setattr, owner, name, before)

            if self.device.type == "cuda":
                switch(cudnn, "benchmark", cudnn.benchmark or training, cudnn.benchmark)
            if self.device.type == "cuda" and self.dtype == torch.float32:
                for general in (torch.backends, cudnn):  # An operation that has no precision of its own takes theirs.
                    if general.fp32_precision == "tf32":
                        switch(general, "fp32_precision", "none", "tf32")
                # Of torch's two sets of switches, the older can always be written, and the newer always read.
                for older, newer in ((cudnn, cudnn.conv), (matmul, matmul)):
                    if newer.fp32_precision == "tf32":
                        switch(older, "allow_tf32", False, True)
            yield

    def place(self, module: Module) -> Module:
        module.to(self.device, memory_format=self.layout)  # type: ignore[call-overload]
        return module

    def send(self, tensor: Tensor) -> Tensor:
        """Copy to the device; to a CUDA device through pinned memory, so that the host doesn't wait."""
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def random_state(self) -> dict[str, Tensor]:
        own = {self.device.type: self._module().get_rng_state(self.device)} if self.accelerated else {}
        return {"cpu": torch.get_rng_state(), **own}

    def set_random_state(self, state: dict[str, Tensor]) -> None:
        """The state may come from another kind of device."""
        torch.set_rng_state(state["cpu"])
        if self.accelerated and self.device.type in state:
            self._module().set_rng_state(state[self.device.type], self.device)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seed torch for a block, and give the caller's random state back after it."""
        with torch.random.fork_rng([self.device] if self.accelerated else [], device_type=self.device.type):
            torch.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                torch.cuda.default_generators[self.device.index].manual_seed(seed)
            elif self.device.type == "mps":
                torch.mps.manual_seed(seed)
            yield

    def _module(self) -> ModuleType:
        return torch.get_device_module(self.device)

    def has_room_for(self, n_bytes: int) -> bool:
        """Whether to keep this much data on the device. Three quarters of its memory are left to the network."""
        return n_bytes < (self.free_memory() / 4 if self.accelerated else 2**30)

    def free_memory(self) -> float:
        return free_memory(self.device) or math.inf


PLAIN_CPU = Runtime(torch.device("cpu"), torch.float32)


def choose_runtime(device: str = "auto", precision: str = "auto") -> Runtime:
    if precision not in PRECISIONS:
        raise DermtailError(f"There is no precision '{precision}'. Choose from: {', '.join(PRECISIONS)}.")
    chosen = choose_device(device)
    return Runtime(chosen, fast_precision(chosen) if precision == "auto" else getattr(torch, precision))


def is_out_of_memory(error: BaseException) -> bool:
    """Only the failure of CUDA's own allocator has a type to itself."""
    says_so = isinstance(error, RuntimeError) and any(text in str(error) for text in _NO_MEMORY)
    return says_so or isinstance(error, torch.OutOfMemoryError | MemoryError)


@contextmanager
def memory_advice(remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise DermtailError(f"The device ran out of memory. Ask less of it, with {remedy}.") from error
