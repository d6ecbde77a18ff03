"""Activation checkpointing for any backbone: parts of it keep only their inputs, and run again for the gradient."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dermtail.networks.backbone import Backbone

_SEGMENTS = 12


@dataclass(frozen=True)
class Activations:
    """One image's bytes for the backward pass, in float32: ``plain``, and if the ``segments`` are recomputed."""

    plain: int
    recomputed: int
    segments: Sequence[str]


@dataclass
class _Call:
    """What one module took and saved. One that ``overwrites`` its input can't run twice on it."""

    inputs: int
    saved: int
    overwrites: bool = False


def measure_activations(backbone: Backbone) -> Activations:
    """By one pass on the CPU."""
    total, calls = _saved_by_modules(backbone)
    segments = list(_segments(backbone.network, "", calls, total / _SEGMENTS))
    own = [calls[backbone.network.get_submodule(name)] for name in segments]
    kept = total - sum(call.saved - call.inputs for call in own)
    return Activations(total, min(total, kept + max((call.saved for call in own), default=0)), segments)


@contextmanager
def recomputing(network: nn.Module, segments: Sequence[str]) -> Iterator[None]:
    """The gradients, the random draws and batch normalisation's statistics stay what they would have been."""
    modules = [network.get_submodule(name) for name in segments]
    for module in modules:
        module.forward = partial(_checkpointed, module, module.forward)
    try:
        yield
    finally:
        for module in modules:
            del module.forward


def _checkpointed(module: nn.Module, forward: Callable[..., Any], *given: Any, **named: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*given, **named)

    def contexts() -> tuple[Any, Any]:
        return nullcontext(), _spare_buffers(module)

    return checkpoint(partial(forward, **named), *given, use_reentrant=False, context_fn=contexts)


@contextmanager
def _spare_buffers(module: nn.Module) -> Iterator[None]:
    """The second pass would count the batch again in the running statistics."""
    buffers = [(each, name, buffer) for each in module.modules() for name, buffer in each.named_buffers(recurse=False)]
    for owner, name, buffer in buffers:
        setattr(owner, name, buffer.clone())
    try:
        yield
    finally:
        for owner, name, buffer in buffers:
            setattr(owner, name, buffer)


def _saved_by_modules(backbone: Backbone) -> tuple[int, dict[nn.Module, _Call]]:
    weights = {tensor.untyped_storage().data_ptr() for tensor in backbone.state_dict().values()}
    saved: dict[int, Tensor] = {}  # Holding them keeps each address from being used again.
    total = 0
    calls: dict[nn.Module, _Call] = {}
    starts: dict[nn.Module, tuple[int, list[int]]] = {}

    def pack(tensor: Tensor) -> None:
        nonlocal total
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights and storage.data_ptr() not in saved:
            saved[storage.data_ptr()] = tensor.detach()
            total += storage.nbytes()

    def before(module: nn.Module, given: tuple[Any, ...]) -> None:
        starts[module] = total, [each._version for each in _tensors(given)]

    def after(module: nn.Module, given: tuple[Any, ...], _: object) -> None:
        (start, versions), tensors = starts[module], _tensors(given)
        call = calls.setdefault(module, _Call(0, 0))
        call.inputs += sum(each.nbytes for each in tensors)
        call.saved += total - start
        call.overwrites |= not tensors or versions != [each._version for each in tensors]

    size = backbone.spec.preprocessing.size
    with ExitStack() as stack, torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(pack, _never_unpacked):
        for module in backbone.network.modules():
            stack.enter_context(module.register_forward_pre_hook(before))
            stack.enter_context(module.register_forward_hook(after))
        backbone(torch.zeros(1, 3, size, size))
    return total, calls


def _segments(module: nn.Module, path: str, calls: dict[nn.Module, _Call], limit: float) -> Iterator[str]:
    """The largest modules that save at most ``limit``; or more, where cutting them finer would keep too many inputs."""
    for name, child in module.named_children():
        call, inner = calls.get(child), list(_segments(child, f"{path}{name}.", calls, limit))
        if call is None or call.overwrites or call.saved < 2 * call.inputs:
            yield from inner
            continue
        parts = [calls[child.get_submodule(each.removeprefix(f"{path}{name}."))] for each in inner]
        is_well_covered = sum(part.saved - part.inputs for part in parts) > 0.7 * call.saved
        yield from inner if call.saved > limit and is_well_covered else [f"{path}{name}"]


def _tensors(given: Sequence[Any]) -> list[Tensor]:
    return [each for each in given if isinstance(each, Tensor)]


def _never_unpacked(_: None) -> Tensor:
    raise NotImplementedError
