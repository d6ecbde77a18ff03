"""Backbones that timm builds: its own, and those in a folder or on the Hub whose architecture it has."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from pydantic import TypeAdapter
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from dermtail.checksums import Stored
from dermtail.errors import DermtailError
from dermtail.networks.backbone import Backbone, Readout, no_blocks, no_drop_path, refuse_layers
from dermtail.networks.loading.repository import Repository
from dermtail.networks.spec import BackboneRequest, BackboneSpec, Origin, unpinned
from dermtail.networks.weights import (
    WEIGHTS_FILE,
    Weights,
    fill,
    load_from_checkpoint,
    save_weights,
    stored_weights,
)

_ARCHITECTURE_FILE = "architecture.json"
_PUBLISHED_WEIGHTS = (WEIGHTS_FILE, "pytorch_model.bin")


@dataclass(frozen=True)
class Architecture:
    """One of timm's, and the arguments by which it differs."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Blueprint:
    """A backbone under its ``name``, with the pixels that it was trained on."""

    name: str
    architecture: Architecture
    size: int
    mean: Sequence[float]
    std: Sequence[float]


class TimmBackbone(Backbone):
    """timm's own pooled output, unless layers or other summaries are asked for."""

    def __init__(self, spec: BackboneSpec, network: Any, architecture: Architecture) -> None:
        super().__init__(spec, network)
        self._architecture = None if architecture == Architecture(spec.name) else architecture

    def construction(self) -> str:
        return repr(self._architecture) if self._architecture else ""

    def features(self, images: Tensor) -> Tensor:
        return self.network(images) if self._is_plain else super().features(images)

    def states(self, images: Tensor) -> tuple[list[Tensor], Readout]:
        if self._is_plain:
            state = self.network.forward_features(images)
            axis = 1 if state.ndim == 4 and state.shape[1] == self.network.num_features else -1
            return [state.movedim(axis, -1)], lambda states: self.network.forward_head(states[0].movedim(-1, axis))
        indices = [layer - 1 for layer in self.spec.layers] or [-1]
        blocks = partial(self.network.forward_intermediates, images, indices, intermediates_only=True)
        if getattr(self.network, "num_prefix_tokens", 0):
            pairs = [(maps, prefix[:, 0]) for maps, prefix in blocks(return_prefix_tokens=True)]
        else:
            pairs = [(maps, None) for maps in blocks()]
        grids, tokens = [maps.movedim(1, 3) for maps, _ in pairs], [token for _, token in pairs]
        return grids, lambda states: torch.cat(list(map(self.summarise, states, tokens)), dim=1)

    def blocks(self) -> Sequence[nn.Module]:
        if not self.depth:
            raise no_blocks(self.spec.name)
        return [self.network.get_submodule(block["module"]) for block in self.network.feature_info]

    def enable_checkpointing(self) -> None:
        try:
            self.network.set_grad_checkpointing()
        except (AssertionError, AttributeError):  # timm says so for an architecture that has none.
            super().enable_checkpointing()

    @property
    def depth(self) -> int:
        return _depth(self.network)

    @property
    def _is_plain(self) -> bool:
        return not self.spec.layers and self.spec.summaries == ("mean",)

    def save(self, folder: Path) -> None:
        save_weights(self.network, folder / WEIGHTS_FILE)
        if self._architecture:
            (folder / _ARCHITECTURE_FILE).write_bytes(TypeAdapter(Architecture).dump_json(self._architecture, indent=1))


def is_built_in(name: str) -> bool:
    return bool(timm.is_model(unpinned(name).removeprefix("timm/")))


def built_in(written: str) -> tuple[str, Any]:
    """The name of one of timm's own, and what timm says of its pretrained weights."""
    name = unpinned(written).removeprefix("timm/")
    if not timm.is_model(name):
        nearest = get_close_matches(name.partition(".")[0].lower(), timm.list_models(), n=1)
        hint = f"Did you mean '{nearest[0]}'?" if nearest else "Check the name, or the path."
        raise DermtailError(
            f"timm has no backbone '{name}', and it is no model's folder. {hint} "
            "A Hub model is written as owner/name. A module of your own needs dermtail.add_backbone."
        )
    return name, timm.get_pretrained_cfg(name)


def create(request: BackboneRequest) -> Backbone:
    (name, config), pin = built_in(request.name), request.name.partition("@")[2]
    blueprint = Blueprint(name, Architecture(name), config.input_size[-1], config.mean, config.std)
    repository = Repository(config.hf_hub_id, pin or None) if config.hf_hub_id else None
    if pin and repository is None:
        raise DermtailError(f"{name} is not on the Hub, so it has no revisions. Leave out @{pin}.")
    backbone = build(blueprint, request, partial(repository.file, *_PUBLISHED_WEIGHTS) if repository and pin else None)
    backbone.origin = Origin("pretrained", config.license, repository.commit() if repository else None)
    return backbone


def create_from(repository: Repository, configuration: Mapping[str, Any], request: BackboneRequest) -> Backbone:
    """What timm's ``push_to_hf_hub`` or ``save_for_hf`` wrote."""
    pixels = configuration.get("pretrained_cfg", configuration)
    architecture = Architecture(configuration["architecture"], configuration.get("model_args") or {})
    mean, std = pixels.get("mean", IMAGENET_DEFAULT_MEAN), pixels.get("std", IMAGENET_DEFAULT_STD)
    blueprint = Blueprint(repository.name, architecture, pixels["input_size"][-1], mean, std)
    backbone = build(blueprint, request, partial(repository.file, *_PUBLISHED_WEIGHTS))
    backbone.origin = repository.origin()
    return backbone


def build(
    blueprint: Blueprint,
    request: BackboneRequest,
    published: Callable[[], Path] | None,
    prefix: str = "",
    renamed: Callable[[Weights], Weights] = dict,
) -> Backbone:
    """``published`` fetches the pretrained weights, unless timm does. ``renamed`` gives weights timm's names."""
    preprocessing, weights = request.preprocessing(blueprint.size), request.weights
    mean, std = tuple(blueprint.mean), tuple(blueprint.std)
    spec = BackboneSpec("timm", blueprint.name, preprocessing, mean, std, request.layers, request.summaries)
    file = None if weights in ("pretrained", "random") else Path(weights)
    if weights == "pretrained" and published:
        file = published()
    network = _network(
        blueprint.architecture, preprocessing.size, weights == "pretrained" and not file, request.drop_path
    )

    def load_into_network(state: Weights) -> None:
        # timm's own loader is not strict once the classifier is dropped. Its filter resizes position embeddings.
        adapt = getattr(inspect.getmodule(network), "checkpoint_filter_fn", lambda state, _: state)
        fill(network, adapt(renamed(state), network), file, spec.name)

    if file:
        load_from_checkpoint(file, request.weights_prefix or prefix, load_into_network)
    refuse_layers(spec.layers, _depth(network), spec.name)
    return TimmBackbone(spec, network, blueprint.architecture)


def load(spec: BackboneSpec, folder: Stored) -> Backbone:
    architecture = Architecture(spec.name)
    if (file := folder / _ARCHITECTURE_FILE).exists():
        architecture = TypeAdapter(Architecture).validate_json(file.read_bytes())
    network = _network(architecture, spec.preprocessing.size, pretrained=False)
    network.load_state_dict(stored_weights(folder / WEIGHTS_FILE))
    return TimmBackbone(spec, network, architecture)


def _depth(network: Any) -> int:
    return len(getattr(network, "feature_info", ())) if hasattr(network, "forward_intermediates") else 0


def _network(architecture: Architecture, size: int, pretrained: bool, drop_path: float = 0.0) -> Any:
    name, arguments = architecture.name, dict(architecture.arguments)
    if ":" in name or not timm.is_model(name):
        raise DermtailError(f"This version of timm has no architecture '{name}'. Upgrade timm.")
    if loaders := [key for key in arguments if key.startswith(("pretrained", "checkpoint", "cache"))]:
        raise DermtailError(f"The arguments of {name} may only shape it, and they have '{loaders[0]}'. Remove that.")
    config = timm.get_pretrained_cfg(name)
    if "img_size" in arguments or (config and config.fixed_input_size):
        arguments["img_size"] = size
    try:  # timm leaves out an argument that is None.
        return timm.create_model(
            name, pretrained, **arguments | {"num_classes": 0, "drop_path_rate": drop_path or None}
        )
    except TypeError as error:
        if "drop_path_rate" in str(error):
            raise no_drop_path(name) from error
        raise
