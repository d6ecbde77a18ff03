"""The keys of a recipe. Their docstrings are the manual's reference."""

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

_HEAD_ALONE = {
    **{"frozen": True, "top_blocks": 0, "lora_rank": 0, "views": 1, "keep": "last", "patience": 0, "ema_decay": 0.0},
    **{"optimizer": "adamw", "batch_size": 256, "learning_rate": 1e-3, "schedule": "cosine", "warmup": 0.0},
}

Share = Annotated[float, Field(gt=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class RunSettings(_Settings):
    """What all the members of a run share."""

    split_by: Literal["auto", "patient", "lesion", "image"] = "auto"
    """What stays on one side of the split: `patient`, `lesion` or `image`. `auto` takes the first that the labels
    have."""
    split_shares: tuple[Share, Fraction, Fraction] = DEFAULT_SHARES
    """Training, validation and test shares, when there is no `--split`. The test share may be 0."""
    split_seed: Seed = 0
    """Seeds the split and the folds."""
    folds: PositiveInt = 1
    """With 1, one validation set is used. With more, the training and validation sets together are divided
    into grouped folds, and each member trains one network for each fold."""
    cost: str = "cancer-first"
    """The costs that the decisions follow, unless `--cost` or `--rewards` is given."""
    rule: Rule = "auto"
    """The fusion rule: `auto`, `cs-af`, `af`, `average` or `vote`."""
    source_mix: Literal["own", "pooled"] = "own"
    """With several sources, `own` adjusts each row for its own source's prevalence, and `pooled` treats them as one
    data set."""
    precision: Literal["auto", "float32", "float16"] = "auto"
    """`auto` (16 bits where that is fast), `float32` or `float16`. Losses are always float32."""
    compile: Literal["auto", "always", "never"] = "auto"
    """`torch.compile`: `always`, `never`, or `auto`, which compiles on CUDA from 500,000 training images × epochs,
    if it can."""
    accumulation: PositiveInt = 1
    """Gradient accumulation: the least number of pieces into which each batch is cut, to save memory."""

    def split_options(self, file: TableInput | None, allow_leak: bool) -> SplitOptions:
        return SplitOptions(self.split_by, self.split_seed, self.split_shares, file, allow_leak, self.folds)


class MemberSettings(_Settings):
    """One member: its network, its data, its method and its optimiser."""

    input: str = ""
    """The one input that the member reads: a modality, or `metadata`, which then replaces the built-in member. By
    default the member is repeated for each modality."""
    all_modalities: bool = False
    """Train on the images of every modality, and predict from those of `input`."""
    backbone: str
    """A timm name (`resnet18.a1_in1k`), a Hub model (`facebook/dinov2-small`), a folder, `panderm`, or a name from
    `add_backbone`."""
    weights: str = "pretrained"
    """`pretrained`, `random`, or a `.safetensors` or PyTorch file. Missing or partial weights are an error."""
    weights_prefix: str = ""
    """What the network's keys begin with in that file. By default it is found."""
    top_blocks: NonNegativeInt | Fraction = 0
    """Train only this many of the backbone's last blocks, with the head; below 1, this share of those that it
    lists. It outranks `frozen`."""
    lora_rank: NonNegativeInt = 0
    """Train, and store, only a change of this rank to each linear layer of the backbone or of its `top_blocks` (LoRA).
    It outranks `frozen`."""
    head_epochs: NonNegativeInt = 0
    """Before fine-tuning, fit the head for this many epochs on the frozen backbone's cached features. Batch
    normalisation then keeps its pretrained statistics."""
    frozen: bool = False
    """Train only the head, on cached features."""
    layers: tuple[PositiveInt, ...] = ()
    """The blocks, counted from 1, whose outputs are joined. By default the head reads the final output."""
    spaced_layers: NonNegativeInt = 0
    """With no `layers`, read this many evenly spaced blocks, up to the last. Naming another `backbone` turns a
    recipe's several `layers` into as many of these."""
    summaries: Annotated[tuple[Summary, ...], Field(min_length=1)] = ("mean",)
    """How a block's grid becomes a vector, beside any class token: `mean`, `centre` (the mean of the middle half
    each way), `spread` (the standard deviation). `lesion` and `lesion-spread` are the mean and the deviation inside the
    lesion, and `skin` the mean outside it; a backbone with no lesion probe gets `centre`, `spread` and `mean`."""
    size: Annotated[int, Field(ge=16, le=LARGEST_SIZE)] | None = None
    """The side of the input, in pixels. By default, the backbone's own."""
    colour: Colour = "gray-world"
    """Colour constancy: `gray-world`; `shades-of-gray`, which estimates the light by a sixth-power mean; or `none`."""
    framing: Framing = "crop"
    """`crop` takes the centre square. `pad` keeps the whole image, on black."""
    views: Annotated[int, Field(ge=1, le=MOST_VIEWS)] = 1
    """Test-time augmentation: how many of the 8 rotations and flips are averaged in prediction. A frozen
    member also trains on them."""
    augmented_views: Annotated[float, Field(ge=0, le=MOST_VIEWS)] = 0.0
    """The augmented views that a head on frozen features also trains on, on average for each image. Above 0, each
    image gets at least one, and the images of rare classes get the rest."""
    hidden: NonNegativeInt = 0
    """Units in the head's hidden layer; 0 is a linear head."""
    dropout: Fraction = 0.0
    """The share of the features that is dropped before the head's last layer."""
    drop_path: Fraction = 0.0
    """Stochastic depth: the chance of skipping a residual branch in training, as the backbone's library applies it."""

    distribution: Annotated[int, Field(ge=1, le=4)] = 1
    """CS-AF's class distribution, 1 to 4."""
    subset: Share = 1.0
    """Train on this random share of each class of the distribution; 0.7 is CS-AF's Sub-70."""
    negatives_per_positive: NonNegativeInt = 100
    """With two classes, the most training images of the common one for each rare one; 0 sets no cap."""
    malignant: tuple[str, ...] = ()
    """The cancers, which Dist-3 favours and Dist-4 slights. By default they are known by their names. The model
    stores them, and `--malignant` sets this key."""
    malignant_ratio: PositiveFloat = 3.0
    """The factor by which Dist-3 favours each cancer, and Dist-4 each other class."""
    flips: bool = True
    """Flip each image at random, both ways."""
    rotation: Annotated[float, Field(ge=0, le=180)] = 180.0
    """A random rotation of up to this many degrees either way."""
    zoom: Fraction = 0.0
    """A random scale within 1 ± this."""
    shift: Fraction = 0.0
    """A random move of up to this share of the side, each way."""
    jitter: Fraction = 0.0
    """Random brightness, contrast and saturation within 1 ± this."""
    cast: Fraction = 0.0
    """A random gain within 1 ± this for each colour channel."""
    cameras: bool = False
    """Imitate other cameras: a random crop, sharpness, contrast, saturation, brightness, gamma and black frame."""

    method: str = "lf-lc"
    """The long-tail method: the losses and stages of training."""
    adjustment: NonNegativeFloat = 0.0
    """Adds this multiple of the log class shares to the logits in training, under any method. With `cross-entropy`,
    1 is `logit-adjustment`."""
    delta: PositiveFloat = 1e7
    """Lc's δ."""
    beta: Fraction = 0.9999
    """The β of `class-balanced` and `ldam-drw`."""
    gamma: NonNegativeFloat = 2.0
    """The γ of `focal`."""
    max_margin: NonNegativeFloat = 0.5
    """LDAM's margin for the rarest class."""
    epochs: PositiveInt = 20
    """The most epochs, over all stages."""
    refit_epochs: PositiveInt = 10
    """The further epochs of `crt`; `lws` takes half."""
    switch_patience: NonNegativeInt = 10
    """Stage two starts after this many epochs without a better validation score; 0 turns that off."""
    latest_switch: Share = 0.5
    """Stage two starts by this share of `epochs` at the latest; 1 sets no limit."""
    patience: NonNegativeInt = 20
    """Early stopping: the last stage ends after this many epochs without a better score; 0 turns that off."""
    monitor: Literal["balanced-accuracy", "accuracy"] = "balanced-accuracy"
    """The validation score that the patiences and `keep` watch: `balanced-accuracy` or `accuracy`."""
    keep: Literal["best", "last"] = "best"
    """Keep the `best` epoch of all stages (the earliest in a tie), or the `last`. Epochs are scored without
    test-time augmentation."""
    seed: Seed = 0
    """Seeds the training. On one CPU with the same libraries and thread count, the same seed gives the same weights."""

    optimizer: Literal["adam", "adamw", "sgd"] = "adamw"
    """`adamw`, `adam` (ε = 1e-7) or `sgd` (momentum 0.9)."""
    batch_size: Annotated[int, Field(ge=2)] = 64
    """The rows in each step. Any that are left over from an epoch's last batch sit that epoch out."""
    learning_rate: PositiveFloat = 1e-3
    """The head's highest learning rate."""
    min_learning_rate: NonNegativeFloat = 0.0
    """The lowest learning rate of a schedule."""
    backbone_rate: PositiveFloat = 1.0
    """The backbone's learning rate, as a multiple of the head's."""
    layer_decay: Share = 1.0
    """Each block below the last gets this multiple of the learning rate above it."""
    ema_decay: Fraction = 0.0
    """Score and keep a moving average of the weights. At step t its decay is the lesser of this and (1 + t) / (10 +
    t)."""
    weight_decay: NonNegativeFloat = 0.0
    """The weight decay. It is not applied to biases and norms."""
    schedule: Literal["cosine", "cyclic", "step", "constant"] = "cosine"
    """`cosine`, `cyclic`, `step` or `constant`, stepped each batch and running on across the switch."""
    warmup: Fraction = 0.0
    """The share of all steps over which the learning rate first rises."""
    half_cycle: PositiveFloat = 4.0
    """The epochs from the bottom of a cycle to its top."""
    step_epochs: PositiveInt = 20
    """Under `step`, the learning rate falls tenfold after each this many epochs."""

    @field_validator("frozen")
    @classmethod
    def _thawed(cls, frozen: bool, info: ValidationInfo) -> bool:
        """``top_blocks`` and ``lora_rank`` outrank ``frozen``, so that they can be set on any recipe."""
        return frozen and not (info.data.get("top_blocks") or info.data.get("lora_rank"))

    @property
    def reads_images(self) -> bool:
        return self.input != METADATA

    @property
    def has_backbone(self) -> bool:
        return self.reads_images and self.backbone != EMBEDDINGS

    def backbone_request(self) -> BackboneRequest:
        inputs = (self.size, self.colour, self.layers, self.summaries, self.framing)
        drop_path = 0 if self.frozen else self.drop_path
        trimmed = self.frozen and not self.head_epochs  # A head that precedes tuning shares the tuned one's backbone.
        return BackboneRequest(
            self.backbone, self.weights, *inputs, drop_path, self.weights_prefix, self.spaced_layers, trimmed
        )

    @property
    def stores_backbone(self) -> bool:
        """Whether each fold keeps a whole backbone of its own."""
        return not (self.frozen or self.lora_rank)

    def on_features(self) -> "MemberSettings | None":
        """What trains on cached features: this member if it is frozen, or the head that its tuning starts from."""
        if self.frozen or not self.head_epochs:
            return self if self.frozen else None
        return self.model_copy(update=_HEAD_ALONE | {"epochs": self.head_epochs})
