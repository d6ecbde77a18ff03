"""The device, and the fastest safe way to compute on it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import TypeVar

import torch
from torch import Tensor, nn

from dermtail.errors import DermtailError

Module = TypeVar("Module", bound=nn.Module)

_NO_MEMORY = ("MPS backend out of memory", "DefaultCPUAllocator")


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    bfloat16: bool

    def __str__(self) -> str:
        return f"{self.device.type}, {'bfloat16' if self.bfloat16 else 'float32'}"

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
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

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
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
            return n_bytes < torch.cuda.mem_get_info(self.device)[0] / 4
        if self.device.type == "mps":
            return bool(n_bytes < torch.mps.recommended_max_memory() / 4)
        return n_bytes < 2**30


PLAIN_CPU = Runtime(torch.device("cpu"), bfloat16=False)


def choose_runtime(device: str = "auto", precision: str = "auto") -> Runtime:
    """``auto`` takes CUDA, then MPS, then the CPU, and bfloat16 where the hardware computes in it."""
    if precision not in ("auto", "float32"):
        raise DermtailError(f"There is no precision '{precision}'. Choose auto or float32.")
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    name = {"auto": present[0], "cuda": "cuda:0"}.get(device, device)
    if name not in present:
        raise DermtailError(f"This machine has no device '{device}'. Choose from: auto, {', '.join(present)}.")
    chosen = torch.device(name)
    if chosen.type == "cpu":
        _keep_freed_memory()
    return Runtime(chosen, precision == "auto" and _has_bfloat16(chosen))


@contextmanager
def memory_advice(remedy: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # Only CUDA's failure has a type of its own.
        if not isinstance(error, torch.OutOfMemoryError) and not any(text in str(error) for text in _NO_MEMORY):
            raise
        raise DermtailError(f"The device ran out of memory. Ask less of it, with {remedy}.") from error


def _keep_freed_memory() -> None:
    """Have glibc reuse up to 1 GiB of freed memory, for the rest of the process.

    Otherwise it hands each large activation back to the system, and every batch pays for the page faults again.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 2**30)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
