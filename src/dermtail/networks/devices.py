"""The devices of this machine, and what each can do."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from dermtail import notes
from dermtail.errors import DermtailError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def choose_device(asked: str) -> torch.device:
    """``auto`` takes the first CUDA card that this torch can use, then MPS, then the CPU."""
    present = present_devices()
    name = {"cuda": "cuda:0"}.get(asked, asked)
    if asked == "auto":
        name = next(each for each in present if not lacks_kernels(each))
        for cause in filter(None, [unusable_driver(), *map(lacks_kernels, present[: present.index(name)])]):
            _warn_once(f"{cause} Until then, dermtail uses {name}.")
    if name not in present:
        raise DermtailError(f"This machine has no device '{asked}'. Choose from: auto, {', '.join(present)}.")
    if fault := lacks_kernels(name):
        raise DermtailError(f"{fault} Or go without it, with --device cpu.")
    return torch.device(name)


def present_devices() -> list[str]:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    return present + (["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"])


def unusable_driver() -> str | None:
    """The cause and the remedy, where NVIDIA's driver is installed, its cards aren't hidden, and torch sees none."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if torch.cuda.is_available() or is_hidden or not shutil.which("nvidia-smi"):
        return None
    if not torch.version.cuda:
        return "NVIDIA's driver is here, and this torch has no CUDA. Install a build that has."
    return (
        f"NVIDIA's driver is here, and torch finds no GPU. If `nvidia-smi` lists one, the driver may be too old for "
        f"CUDA {torch.version.cuda}. Update it, or install a build of torch for the CUDA version that it shows."
    )


def lacks_kernels(name: str) -> str | None:
    """The cause and the remedy, for a CUDA card on which this build of torch can run nothing."""
    if not name.startswith("cuda") or torch.version.hip:
        return None
    capability, built = torch.cuda.get_device_capability(name), torch.cuda.get_arch_list()
    if _runs_on(capability, built):
        return None
    remedy = "a build of torch for CUDA 12.6, which keeps the older cards" if capability < (8, 0) else "a newer torch"
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(name)} ({name}, compute "
        f"capability {capability[0]}.{capability[1]}); it has {', '.join(built)}. Install {remedy}."
    )


def fast_precision(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it, float16 on an older card with tensor cores, and else float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            if torch.cuda.is_bf16_supported(including_emulation=False):
                return torch.bfloat16
        return torch.float16 if torch.cuda.get_device_capability(device) >= (7, 0) else torch.float32
    if device.type == "mps":
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float32
    capabilities = torch.cpu.get_capabilities()
    return torch.bfloat16 if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else torch.float32


def free_memory(device: torch.device) -> int | None:
    """In bytes; ``None`` if it can't be told. For the CPU it is all the memory, so that no choice varies."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return int(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    if not hasattr(os, "sysconf"):
        return None
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text(encoding="ascii")))
    return min(limits)


def _runs_on(capability: tuple[int, int], built: Sequence[str]) -> bool:
    """A binary runs on later cards of its own generation, and PTX on every later card."""
    for kind, major, minor in (re.findall(r"(sm|compute)_(\d+)(\d)", each)[0] for each in built):
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return True
    return not built


@cache
def _warn_once(text: str) -> None:
    notes.warn(text)
