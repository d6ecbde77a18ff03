"""A backbone cut in two: a frozen prefix whose output is cached, and the top blocks, which train on that output."""

import copy
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from dermtail.data.images.preprocessing import Preprocessing
from dermtail.errors import DermtailError
from dermtail.networks.backbone import Backbone
from dermtail.networks.encoder import Encoder, ImageEncoder
from dermtail.networks.runtime import Runtime

_ROWS_AT_ONCE = 16


def reading_blocks(backbone: Backbone) -> Backbone:
    """The backbone with its layers in order, and with its last block in place of the final output."""
    layers = tuple(sorted(set(backbone.spec.layers))) or (len(backbone.blocks()),)
    return backbone.reading(layers)


class Prefix(ImageEncoder):
    """Maps pixels to one row an image: the whole backbone's features, and then what enters its ``top`` blocks."""

    def __init__(self, backbone: Backbone, top: int) -> None:
        super().__init__()
        self.backbone, self.spec, depth = backbone, backbone.spec, len(backbone.blocks())
        self.cut, self._digest = depth - top, f"{backbone.digest} below {top}"
        if not 0 < self.cut < max(self.spec.layers):
            raise DermtailError(
                f"{self.spec.name} has {depth} blocks, so top_blocks must be below that, and layers must name one of "
                "the top ones. Change either."
            )
        size = self.spec.preprocessing.size
        probe = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0)) * 255
        with torch.no_grad():
            features, entering = self._parts(probe)
            self.shape, self.width = entering.shape[1:], backbone.width + entering[0].numel()
            try:
                torch.testing.assert_close(TopBlocks(self)(self(probe)), features, rtol=1e-3, atol=1e-3)
            except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
                raise DermtailError(
                    f"The top {top} blocks of {self.spec.name} are not a plain chain, so they can't train alone. "
                    "Try top_blocks=1, or fine-tune it whole with top_blocks=0."
                ) from error

    @property
    def prepare(self) -> Preprocessing:
        return self.spec.preprocessing

    @property
    def digest(self) -> str:
        return self._digest

    def save(self, folder: Path) -> None:
        self.backbone.save(folder)

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.cat([part.float().flatten(1) for part in self._parts(pixels)], dim=1)

    def _parts(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        entering: list[Tensor] = []
        with self.backbone.blocks()[self.cut].register_forward_pre_hook(lambda _, given: entering.append(given[0])):
            return self.backbone(pixels), entering[0]


class TopBlocks(Encoder):
    """Maps a prefix's rows to the backbone's features, through its own copies of the top blocks."""

    def __init__(self, prefix: Prefix) -> None:
        super().__init__()
        backbone, self._cut, self._shape = prefix.backbone, prefix.cut, prefix.shape
        self.width, self._digest = backbone.width, prefix.digest
        self.top = nn.ModuleList(copy.deepcopy(backbone.blocks()[prefix.cut : max(backbone.spec.layers)]))
        self._source = (backbone,)  # In a tuple, so that its weights are neither trained, moved nor checkpointed.

    @property
    def digest(self) -> str:
        return self._digest

    def save(self, folder: Path) -> None:
        self.whole().save(folder)

    def encode(self, prepared: Tensor, views: range, runtime: Runtime) -> Tensor:
        rows = prepared[:, views.start : views.stop]
        with runtime.autocast():
            features = torch.cat([self(piece) for piece in rows.flatten(0, 1).split(_ROWS_AT_ONCE)])
        return features.float().unflatten(0, rows.shape[:2])

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.top)

    def forward(self, rows: Tensor) -> Tensor:
        (backbone,), summaries = self._source, []
        state = rows[:, backbone.width :].unflatten(1, self._shape)
        for number, block in enumerate(self.top, self._cut + 1):
            state = block(state)
            if number in backbone.spec.layers:
                summaries.append(backbone.summarise_block(state.movedim(1, 3) if state.ndim == 4 else state))
        lower = backbone.width - sum(summary.shape[1] for summary in summaries)
        return torch.cat([rows[:, :lower], *summaries], dim=1)

    def whole(self) -> Backbone:
        """A copy of the backbone, with these blocks in it."""
        backbone = copy.deepcopy(self._source[0])
        for block, trained in zip(backbone.blocks()[self._cut :], self.top, strict=False):
            block.load_state_dict(trained.state_dict())
        return backbone
