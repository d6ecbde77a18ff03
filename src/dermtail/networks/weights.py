"""Files of weights, and finding one network's weights in somebody's checkpoint."""

import re
import zlib
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeVar

import torch
from safetensors.torch import load as load_bytes
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from dermtail import notes
from dermtail.checksums import Stored
from dermtail.errors import DermtailError, listing

WEIGHTS_FILE, CONFIG_FILE = "model.safetensors", "config.json"

Weights = dict[str, Tensor]
Loaded = TypeVar("Loaded")

_DEEPEST_PREFIX = 4


def save_weights(module: nn.Module, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: tensor.cpu().contiguous().clone() for name, tensor in module.state_dict().items()}, file)


def stored_weights(file: Stored) -> Weights:
    """What ``save_weights`` wrote, in memory of its own: a mapped file could change under a running model."""
    return load_bytes(file.read_bytes())


def by_block_and_content(network: nn.Module) -> list[Tensor]:
    """Its weights in an order that their names don't decide, since transformers changes those between its versions."""

    def key(named: tuple[str, Tensor]) -> tuple[list[str], int]:
        return re.findall(r"\.(\d+)\.", named[0]), zlib.crc32(named[1].cpu().contiguous().numpy().tobytes())

    return [tensor for _, tensor in sorted(network.state_dict().items(), key=key)]


def require_weights(file: Path) -> None:
    if not file.is_file():
        raise DermtailError(f"There is no weights file {file}. Give its path, or 'pretrained' or 'random'.")


def read_weights(file: Path) -> Weights:
    """The tensors in a safetensors file or a PyTorch checkpoint. The keys of nested dictionaries are joined by dots."""
    require_weights(file)
    try:
        with torch.serialization.safe_globals([Namespace]):  # Training scripts store their arguments.
            state: Any = (
                load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
            )
    except UnpicklingError as error:
        raise DermtailError(
            f"{file} is not a file of plain weights, and dermtail runs no code from a checkpoint. If you trust it, "
            "load it yourself, and save its state_dict() alone."
        ) from error
    state = state.get("state_dict", state.get("model", state))
    return {name.removeprefix("module."): tensor for name, tensor in _flat(state, "").items()}


def under(prefix: str, state: Mapping[str, Tensor]) -> Weights:
    return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}


def load_from_checkpoint(file: Path, prefix: str, load: Callable[[Weights], Loaded]) -> Loaded:
    """Call ``load``, which raises on weights that don't fit, with the part of a checkpoint that does.

    That is the keys under ``prefix``; without one, the keys as they are, or else those under the one prefix that fits.
    """
    state = read_weights(file)
    if prefix:
        if not (own := under(prefix.removesuffix(".") + ".", state)):
            tops = sorted({name.partition(".")[0] for name in state})
            raise DermtailError(f"No key of {file} begins with '{prefix}'. They begin with: {listing(tops)}.")
        return load(own)
    try:
        return load(dict(state))
    except Exception:  # The libraries' converters raise what they like on keys that they don't expect.
        fitting = _fitting_prefixes(state, load)
        if not fitting:
            raise
    if len(fitting) > 1:
        raise DermtailError(
            f"{file} holds this network more than once, under {listing(fitting)}. "
            f"Choose one, as in --set weights_prefix={fitting[0]}"
        )
    notes.remark(f"The weights are those under '{fitting[0]}' in {file.name}.")
    return load(under(fitting[0], state))


def fill(network: nn.Module, state: Weights, source: object, name: str) -> None:
    report = network.load_state_dict(state, strict=False)
    refuse_missing(report.missing_keys, source, name)
    warn_of_unused(report.unexpected_keys, network, source, name)


def refuse_missing(missing: Collection[str], source: object, name: str) -> None:
    if missing:
        raise DermtailError(
            f"{source} lacks {len(missing)} of the weights of {name} ({listing(sorted(missing), 3)}), "
            "which would start at random. Give weights that were saved from this architecture."
        )


def warn_of_unused(unused: Collection[str], network: nn.Module, source: object, name: str) -> None:
    """A classifier or a decoder is left behind on purpose. More weights among the network's own blocks are not."""
    chains = (nn.Sequential, nn.ModuleList)
    blocks = tuple(f"{path}." for path, module in network.named_modules() if isinstance(module, chains))
    if inside := sorted(key for key in unused if key.startswith(blocks) and not key.startswith("head.")):
        notes.warn(
            f"{source} has {len(inside)} weights that {name} has no place for ({listing(inside, 3)}). If they were "
            "saved from another architecture, the features are not that network's."
        )


def _flat(state: Mapping[Any, Any], prefix: str) -> Weights:
    found: Weights = {}
    for name, value in state.items():
        if isinstance(value, Tensor):
            found[f"{prefix}{name}"] = value
        elif isinstance(value, Mapping):
            found |= _flat(value, f"{prefix}{name}.")
    return found


def _fitting_prefixes(state: Weights, load: Callable[[Weights], object]) -> list[str]:
    """The shortest prefixes under which ``load`` succeeds. Only those with a fair share of the keys are tried."""
    parts = [name.split(".")[:-1] for name in state]
    depths = range(1, _DEEPEST_PREFIX + 1)
    heads = Counter(tuple(own[:depth]) for own in parts for depth in depths if depth <= len(own))
    fitting: list[str] = []
    for head in sorted(heads, key=len):
        prefix = ".".join(head) + "."
        if heads[head] < len(state) / 20 or prefix.startswith(tuple(fitting)):
            continue
        try:
            load(under(prefix, state))
        except Exception:
            continue
        fitting.append(prefix)
    return fitting
