"""Backbones from the Hugging Face Hub, or from a folder in its format, through transformers."""

import inspect
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import ModelCard
from torch import Tensor, nn

from dermtail.networks.backbone import (
    Backbone,
    Readout,
    no_blocks,
    no_drop_path,
    read_weights,
    refuse_layers,
    refuse_missing,
)
from dermtail.networks.spec import BackboneRequest, BackboneSpec


class HubBackbone(Backbone):
    """For each chosen block, or for the final output: the class token, if there is one, and the summaries."""

    def states(self, images: Tensor) -> tuple[list[Tensor], Readout]:
        output = self.network(pixel_values=images, output_hidden_states=bool(self.spec.layers), **self._options)
        refuse_layers(self.spec.layers, len(output.hidden_states or ()) - 1, self.spec.name)
        chosen = [output.hidden_states[layer] for layer in self.spec.layers] or [output.last_hidden_state]
        states = [state.movedim(1, 3) if state.ndim == 4 else state for state in chosen]
        return states, lambda states: torch.cat(list(map(self._pooled, states)), dim=1)

    def blocks(self) -> Sequence[nn.Module]:
        for module in self.network.modules():
            if isinstance(module, nn.ModuleList):
                return list(module)
        raise no_blocks(self.spec.name)

    def save(self, folder: Path) -> None:
        # transformers renames weights between its versions, and converts only what it saved itself.
        state = {name: tensor.cpu().contiguous() for name, tensor in self.network.state_dict().items()}
        with _quiet():
            self.network.save_pretrained(folder, state_dict=state)

    def _pooled(self, state: Tensor) -> Tensor:
        if state.ndim == 4:
            return self.summarise(state)
        patches = state[:, self._prefix_tokens :]
        grid = patches.unflatten(1, (math.isqrt(patches.shape[1]), -1))
        return self.summarise(grid, state[:, 0] if self._prefix_tokens else None)

    @cached_property
    def _prefix_tokens(self) -> int:
        has_class_token = any(name.endswith("cls_token") for name, _ in self.network.named_parameters())
        return int(has_class_token + getattr(self.network.config, "num_register_tokens", 0))

    @cached_property
    def _options(self) -> dict[str, bool]:
        accepted = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        return {"interpolate_pos_encoding": True} if accepted else {}


def create(request: BackboneRequest) -> Backbone:
    name, weights = request.name, request.weights
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if request.drop_path:
        if not hasattr(config, "drop_path_rate"):
            raise no_drop_path(name)
        config.drop_path_rate = request.drop_path
    processor, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
    preprocessing = request.preprocessing(request.size or _side(processor.get("crop_size") or processor["size"]))
    mean, std = tuple(processor["image_mean"]), tuple(processor["image_std"])
    shown = Path(name).name if Path(name).is_dir() else name
    spec = BackboneSpec("transformers", shown, preprocessing, mean, std, request.layers, request.summaries)
    if weights == "random":
        architecture, options = _architecture(config)
        return HubBackbone(spec, architecture(config, **options))
    if weights == "pretrained":
        return HubBackbone(spec, _with_weights(config, name, name))
    return HubBackbone(spec, _with_weights(config, None, weights, state_dict=read_weights(Path(weights))))


def load(spec: BackboneSpec, folder: Path) -> Backbone:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    return HubBackbone(spec, _with_weights(config, folder, folder, use_safetensors=True, local_files_only=True))


def licence(name: str) -> str | None:
    """What the model's own card states."""
    try:
        stated = ModelCard.load(Path(name) / "README.md" if Path(name).is_dir() else name).data.get("license")
    except Exception:  # No card, a malformed one or no network: none of them is worth a trained network.
        return None
    return str(stated) if stated else None


def _side(size: int | dict[str, int]) -> int:
    return size if isinstance(size, int) else size.get("height") or size["shortest_edge"]


def _architecture(config: Any) -> tuple[Any, dict[str, bool]]:
    """The bare model's class. Its pooler is left out: checkpoints often lack it, and the features don't use it."""
    architecture = transformers.MODEL_MAPPING[type(config)]
    architecture = architecture[0] if isinstance(architecture, tuple) else architecture
    pooled = "add_pooling_layer" in inspect.signature(architecture.__init__).parameters
    return architecture, {"add_pooling_layer": False} if pooled else {}


def _with_weights(config: Any, place: str | Path | None, source: object, **how: Any) -> Any:
    architecture, options = _architecture(config)
    with _quiet():
        network, report = architecture.from_pretrained(
            place, config=config, dtype=torch.float32, output_loading_info=True, **options, **how
        )
    refuse_missing(report["missing_keys"], source, architecture.__name__)
    return network


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers prints bars and load reports of its own; what matters in them becomes an error here."""
    log = transformers.logging
    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(verbosity)
        if bars:
            log.enable_progress_bar()
