"""When ``torch.compile`` is used, and whether it works here."""

from functools import cache

import torch

from dermtail.errors import first_line
from dermtail.networks.runtime import Runtime
from dermtail.training.settings import MemberSettings

REMEDY = (
    "It needs a C++ compiler and Python's headers (Python.h, as in Debian's g++ and python3-dev), and on a GPU Triton, "
    "with a card of compute capability 7.0 or more."
)

_IMAGES_THAT_REPAY_COMPILING = 500_000


def wants_compiling(setting: str, member: MemberSettings, n_rows: int, runtime: Runtime) -> bool:
    if setting != "auto":
        return setting == "always"
    long_enough = member.epochs * n_rows >= _IMAGES_THAT_REPAY_COMPILING
    return runtime.device.type == "cuda" and member.has_backbone and not member.frozen and long_enough


@cache
def compiling_fault(device: torch.device) -> str | None:
    """Why a tiny function can't be compiled for this device, if it can't."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(8, device=device)).cpu()
    except Exception as error:  # The compiler, Triton and their subprocesses share no narrower base class.
        return first_line(error)
    return None
