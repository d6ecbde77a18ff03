"""The keys of a recipe. docs/recipes.md describes each, and a test holds the two together."""

from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from dermtail.data.cases.schema import METADATA
from dermtail.data.images.preprocessing import Colour, Framing
from dermtail.data.preparation import SplitOptions
from dermtail.data.split import DEFAULT_SHARES
from dermtail.data.tables.frames import TableInput
from dermtail.fusion.rules import Rule
from dermtail.networks.spec import LARGEST_SIZE, MOST_VIEWS, BackboneRequest, Summary

EMBEDDINGS = "embeddings"
"""The ``backbone`` of a member that reads a table of embeddings."""

Share = Annotated[float, Field(gt=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class RunSettings(_Settings):
    """What all the members of a run share."""

    split_by: Literal["auto", "patient", "lesion", "image"] = "auto"
    split_shares: tuple[Share, Fraction, Fraction] = DEFAULT_SHARES
    split_seed: Seed = 0
    folds: PositiveInt = 1
    cost: str = "balanced"
    rule: Rule = "auto"
    source_mix: Literal["own", "pooled"] = "own"
    precision: Literal["auto", "float32", "float16"] = "auto"
    compile: Literal["auto", "always", "never"] = "auto"
    accumulation: PositiveInt = 1

    def split_options(self, file: TableInput | None, allow_leak: bool) -> SplitOptions:
        return SplitOptions(self.split_by, self.split_seed, self.split_shares, file, allow_leak, self.folds)


class MemberSettings(_Settings):
    """One member: its network, its data, its method and its optimiser."""

    input: str = ""
    all_modalities: bool = False
    backbone: str
    weights: str = "pretrained"
    weights_prefix: str = ""
    top_blocks: NonNegativeInt = 0
    frozen: bool = False
    layers: tuple[PositiveInt, ...] = ()
    summaries: Annotated[tuple[Summary, ...], Field(min_length=1)] = ("mean",)
    size: Annotated[int, Field(ge=16, le=LARGEST_SIZE)] | None = None
    colour: Colour = "gray-world"
    framing: Framing = "crop"
    views: Annotated[int, Field(ge=1, le=MOST_VIEWS)] = 1
    hidden: NonNegativeInt = 0
    dropout: Fraction = 0.0
    drop_path: Fraction = 0.0

    distribution: Annotated[int, Field(ge=1, le=4)] = 1
    subset: Share = 1.0
    negatives_per_positive: NonNegativeInt = 100
    malignant: tuple[str, ...] = ()
    malignant_ratio: PositiveFloat = 3.0
    flips: bool = True
    rotation: Annotated[float, Field(ge=0, le=180)] = 180.0
    zoom: Fraction = 0.0
    shift: Fraction = 0.0
    jitter: Fraction = 0.0
    cast: Fraction = 0.0

    method: str = "lf-lc"
    adjustment: NonNegativeFloat = 0.0
    delta: PositiveFloat = 1e7
    beta: Fraction = 0.9999
    gamma: NonNegativeFloat = 2.0
    max_margin: NonNegativeFloat = 0.5
    epochs: PositiveInt = 20
    refit_epochs: PositiveInt = 10
    switch_patience: NonNegativeInt = 10
    latest_switch: Share = 0.5
    patience: NonNegativeInt = 20
    monitor: Literal["balanced-accuracy", "accuracy"] = "balanced-accuracy"
    keep: Literal["best", "last"] = "best"
    seed: Seed = 0

    optimizer: Literal["adam", "adamw", "sgd"] = "adamw"
    batch_size: Annotated[int, Field(ge=2)] = 64
    learning_rate: PositiveFloat = 1e-3
    min_learning_rate: NonNegativeFloat = 0.0
    backbone_rate: PositiveFloat = 1.0
    layer_decay: Share = 1.0
    ema_decay: Fraction = 0.0
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["cosine", "cyclic", "step", "constant"] = "cosine"
    warmup: Fraction = 0.0
    half_cycle: PositiveFloat = 4.0
    step_epochs: PositiveInt = 20

    @field_validator("frozen")
    @classmethod
    def _thawed(cls, frozen: bool, info: ValidationInfo) -> bool:
        """``top_blocks`` outranks ``frozen``, so that it can be set on any recipe."""
        return frozen and not info.data.get("top_blocks")

    @property
    def reads_images(self) -> bool:
        return self.input != METADATA

    @property
    def has_backbone(self) -> bool:
        return self.reads_images and self.backbone != EMBEDDINGS

    def backbone_request(self) -> BackboneRequest:
        inputs = (self.size, self.colour, self.layers, self.summaries, self.framing)
        drop_path = 0 if self.frozen else self.drop_path
        return BackboneRequest(self.backbone, self.weights, *inputs, drop_path, self.weights_prefix)

    @property
    def has_prefix(self) -> bool:
        """Whether the member trains on the cached output of frozen layers, and never on images."""
        return self.frozen or self.top_blocks > 0
