"""What the HTTP API answers. The descriptions here are its OpenAPI document's."""

from pydantic import BaseModel, Field

from dermtail.predictions.table import Referral


class MetadataField(BaseModel):
    name: str = Field(description="The name of its field in the form.")
    categories: list[str] = Field(description="The values that the model knows; empty for a number.")


class About(BaseModel):
    """The model, and the terms on which it decides."""

    name: str
    classes: list[str]
    choices: list[str] = Field(description="What can be decided: classes, or actions.")
    cost_name: str
    costs: list[list[float]] = Field(description="[true class][choice]; lower is better.")
    prevalence: list[float] | None = Field(description="The prevalence that is assumed; null if not calibrated.")
    coverage: float = Field(description="How often a set holds the true class, for each class.")
    malignant: list[str] = Field(description="The classes whose probabilities add up to the risk.")
    referral: Referral | None = Field(description="The target, the threshold on the risk, and what is promised.")
    notes: list[str] = Field(description="Limits of this model's answers.")
    most_bytes: int = Field(description="The most bytes of image files that one case may have.")
    most_images: int = Field(description="The most images that one case may have.")
    per: str = Field(description="What a case is: an 'image' or a 'lesion'.")
    modalities: list[str] = Field(
        description="The kinds of image, each a file field of the form; empty if it has none."
    )
    tells_modalities: bool = Field(description="Whether it tells the modality of each file in the field 'image'.")
    metadata: list[MetadataField] = Field(description="The form's text fields, any of which may be left out.")
    version: str = Field(default="", description="It changes with the model, and with anything else here.")


class ImageResult(BaseModel):
    name: str
    modality: str
    warning: str = Field(description="'unfamiliar image', or empty.")
    picture: str | None = Field(default=None, description="With explain: a small copy, as a data: address.")
    heat_map: str | None = Field(default=None, description="With explain: the evidence for the diagnosis, likewise.")


class Case(BaseModel):
    """The answer for one image or lesion."""

    image: str = Field(description="The lesion_id that was sent, or else the first file's name.")
    version: str = Field(default="", description="That of /model when this was answered.")
    sha256: str = Field(default="", description="Of the bytes of its files, in the order sent.")
    probabilities: dict[str, float]
    decision: str = Field(description="The least costly choice; under cancer-first, a cancer if the risk is over 0.5.")
    diagnosis: str = Field(description="The predicted class, also where the decision is an action.")
    expected_costs: dict[str, float] = Field(description="For each choice; with no calibration, its score negated.")
    set: list[str] = Field(description="The conformal prediction set.")
    risk: float | None = Field(description="The probability of a malignant class; null if the model knows none.")
    refer: bool | None = Field(description="Whether the risk reaches the threshold; null if the model has none.")
    seen: str = Field(description="'content' or 'id' for an image that the model was made with; otherwise empty.")
    warning: str = Field(description="'unfamiliar image', or empty.")
    picture: str | None = Field(default=None, description="With explain: the first image, small, as a data: address.")
    heat_map: str | None = Field(default=None, description="With explain: the evidence for the diagnosis, likewise.")
    card: str | None = Field(default=None, description="With card: HTML, with its pictures in it.")
    lacks: list[str] = Field(default=[], description="The model's modalities and metadata that this case lacks.")
    notes: list[str] = Field(default=[], description="What was assumed or ignored in this case.")
    images: list[ImageResult] = Field(
        default=[], description="Each readable image, if the model takes more than one input."
    )


class Health(BaseModel):
    status: str = "ok"
    waiting: int = Field(description="The images that are being uploaded, waiting or being predicted.")
    places: int = Field(description="How many of those there may be.")


class Refusal(BaseModel):
    detail: str = Field(description="The cause, and the remedy.")
