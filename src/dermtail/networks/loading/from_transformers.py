"""Backbones from the Hugging Face Hub, or from a folder in its format, through transformers."""

import inspect
import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from dermtail.checksums import Stored
from dermtail.errors import DermtailError
from dermtail.networks.backbone import Backbone, Readout, no_blocks, no_drop_path, refuse_layers
from dermtail.networks.loading.repository import Repository
from dermtail.networks.spec import BackboneRequest, BackboneSpec
from dermtail.networks.weights import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    by_block_and_content,
    load_from_checkpoint,
    refuse_missing,
    stored_weights,
    warn_of_unused,
)

_LEADING_TOKENS = ("cls_token", "class_embedding", "distillation_token")
_TRIMMABLE = ("vit", "clip_vision_model", "siglip_vision_model")
"""In their configurations, nothing but ``num_hidden_layers`` counts the blocks."""


class HubBackbone(Backbone):
    """For each chosen block, or for the final output: the class token, if there is one, and the summaries.

    In the final output of CLIP and SigLIP, their own pooled vector stands for the class token.
    """

    def states(self, images: Tensor) -> tuple[list[Tensor], Readout]:
        options = {"output_hidden_states": bool(self.spec.layers), **self._options}
        config = self.network.config
        if hasattr(config, "mask_ratio"):  # A masked autoencoder drops patches, and shuffles the rest by their noise.
            config.mask_ratio, patches = 0.0, (self.spec.preprocessing.size // config.patch_size) ** 2
            options["noise"] = torch.arange(patches, device=images.device).expand(images.shape[0], -1)
        output = self.network(pixel_values=images.flip(1) if self._takes_bgr else images, **options)
        refuse_layers(self.spec.layers, len(output.hidden_states or ()) - 1, self.spec.name)
        chosen = [output.hidden_states[layer] for layer in self.spec.layers] or [output.last_hidden_state]
        states = [state.movedim(1, 3) if state.ndim == 4 else state for state in chosen]
        return states, self._readout

    def blocks(self) -> Sequence[nn.Module]:
        return list(_blocks_of(self.network, self.spec.name))

    @property
    @torch.no_grad()
    def depth(self) -> int:
        images = torch.zeros(1, 3, self.spec.preprocessing.size, self.spec.preprocessing.size)
        states = self.network(pixel_values=images, output_hidden_states=True, **self._options).hidden_states
        return len(states) - 1 if states else 0

    def enable_checkpointing(self) -> None:
        if not self.network.supports_gradient_checkpointing:
            return super().enable_checkpointing()
        enable = getattr(self.network, "activation_checkpointing_enable", None)  # Its name in later versions.
        return (enable or self.network.gradient_checkpointing_enable)({"use_reentrant": False})

    def construction(self) -> str:
        return "BGR" if self._takes_bgr else ""

    def _weights_in_order(self) -> list[Tensor]:
        return by_block_and_content(self.network)

    def save(self, folder: Path) -> None:
        # transformers renames weights between its versions, and converts only what it saved itself.
        state = {name: tensor.cpu().contiguous() for name, tensor in self.network.state_dict().items()}
        with _quiet():
            self.network.save_pretrained(folder, state_dict=state)

    def portable(self) -> Callable[[], Backbone]:
        """The hooks by which transformers collects the blocks' outputs can't be pickled."""
        return partial(_rebuilt, self.spec, self.network.config, self.network.state_dict())

    def _readout(self, states: list[Tensor]) -> Tensor:
        lesion = self.lesion(states)
        return torch.cat([self._pooled(state, lesion) for state in states], dim=1)

    def _pooled(self, state: Tensor, lesion: Tensor | None) -> Tensor:
        if state.ndim == 4:
            return self.summarise(state)
        patches = state[:, self._prefix_tokens :]
        grid = patches.unflatten(1, (math.isqrt(patches.shape[1]), -1))
        return self.summarise(grid, self._class_token(state), lesion)

    def _class_token(self, state: Tensor) -> Tensor | None:
        kind, tower = self.network.config.model_type, getattr(self.network, "vision_model", self.network)
        if not self.spec.layers and kind == "clip_vision_model":
            return tower.post_layernorm(state[:, 0])
        if not self.spec.layers and kind == "siglip_vision_model" and tower.use_head:
            return tower.head(state)
        return state[:, 0] if self._prefix_tokens else None

    @property
    def _takes_bgr(self) -> bool:
        return getattr(self.network.config, "takes_bgr", False)

    @cached_property
    def _prefix_tokens(self) -> int:
        leading = sum(name.endswith(_LEADING_TOKENS) for name, _ in self.network.named_parameters())
        return int(leading + getattr(self.network.config, "num_register_tokens", 0))

    @cached_property
    def _options(self) -> dict[str, Any]:
        accepted = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        return {"interpolate_pos_encoding": True} if accepted else {}


def create(repository: Repository, request: BackboneRequest) -> Backbone:
    place, weights, pin = repository.place, request.weights, repository.pin or "main"
    with _quiet():
        config = transformers.AutoConfig.from_pretrained(place, revision=pin, trust_remote_code=False)
    config = getattr(config, "vision_config", config)
    architecture, options = _architecture(config)
    if "pixel_values" not in inspect.signature(architecture.forward).parameters:
        raise DermtailError(f"{place} is a {architecture.__name__}, which takes no images. Choose another backbone.")
    if request.drop_path:
        if not hasattr(config, "drop_path_rate"):
            raise no_drop_path(place)
        config.drop_path_rate = request.drop_path
    spec, config.takes_bgr = _spec(repository, request)  # In the configuration, so that it is stored with the weights.
    if weights == "random":
        network = architecture(config, **options)
    elif weights == "pretrained":
        network = _with_weights(config, place, place, revision=pin)
    else:
        network = load_from_checkpoint(
            Path(weights), request.weights_prefix, lambda state: _with_weights(config, None, weights, state_dict=state)
        )
    if (
        request.trimmed
        and config.model_type in _TRIMMABLE
        and 0 < max(spec.layers, default=0) < config.num_hidden_layers
    ):
        del _blocks_of(network, place)[max(spec.layers) :]
        network.config.num_hidden_layers = max(spec.layers)
    backbone = HubBackbone(spec, network)
    backbone.origin = repository.origin() if weights == "pretrained" else None
    return backbone


def load(spec: BackboneSpec, folder: Stored) -> Backbone:
    config = transformers.AutoConfig.for_model(**json.loads((folder / CONFIG_FILE).read_bytes()))
    return HubBackbone(spec, _with_weights(config, None, folder, state_dict=stored_weights(folder / WEIGHTS_FILE)))


def _blocks_of(network: nn.Module, name: str) -> nn.ModuleList:
    for module in network.modules():
        if isinstance(module, nn.ModuleList):
            return module
    raise no_blocks(name)


def _rebuilt(spec: BackboneSpec, config: Any, state: dict[str, Tensor]) -> Backbone:
    architecture, options = _architecture(config)
    network = architecture(config, **options)
    network.load_state_dict(state)
    return HubBackbone(spec, network)


def _spec(repository: Repository, request: BackboneRequest) -> tuple[BackboneSpec, bool]:
    """The spec, and whether the network takes blue first, from what its processor makes of plain colours."""
    if repository.is_folder and not any(Path(repository.place).glob("*processor_config.json")):
        raise DermtailError(
            f"{repository.place} has no preprocessor_config.json, which says how to scale its pixels. Copy that from "
            "the model that it began as, or call its image processor's save_pretrained."
        )
    with _quiet():
        processor = transformers.AutoImageProcessor.from_pretrained(
            repository.place, revision=repository.pin or "main", trust_remote_code=False
        )
    plain = [Image.new("RGB", (64, 64), colour) for colour in ("black", "white", "red")]
    pixels = processor(plain, do_resize=False, do_center_crop=False, return_tensors="pt")["pixel_values"]
    if pixels.ndim != 4:
        raise DermtailError(
            f"{repository.place} takes patches or tiles in place of whole images, as SigLIP 2's NaFlex does. Choose a "
            "model of a fixed resolution, or train on its embeddings."
        )
    black, white, red = pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2].double()
    is_bgr = bool(red[2] != black[2])
    # Six digits give back the published figures, without float32's rounding.
    mean, std = (
        tuple(float(f"{value:.6g}") for value in (each.flip(0) if is_bgr else each).tolist())
        for each in (-black / (white - black), 1 / (white - black))
    )
    size = processor.crop_size if getattr(processor, "do_center_crop", None) else processor.size
    preprocessing = request.preprocessing(request.size or size.get("height") or size["shortest_edge"])
    spec = BackboneSpec("transformers", repository.name, preprocessing, mean, std, request.layers, request.summaries)
    return spec, is_bgr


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
    warn_of_unused(report["unexpected_keys"], network, source, architecture.__name__)
    for tensor in (*network.parameters(), *network.buffers()):
        tensor.data = tensor.data.clone()  # They are mapped to their file, which may be overwritten.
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
