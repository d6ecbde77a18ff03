"""What the HTTP API answers. The descriptions here are its OpenAPI document's."""

from pydantic import BaseModel, Field


class About(BaseModel):
    """The model, and the terms on which it decides."""

    name: str
    classes: list[str]
    choices: list[str] = Field(description="What can be decided: classes, or actions.")
    cost_name: str
    costs: list[list[float]] = Field(description="[true class][choice]; lower is better.")
    prevalence: list[float] | None = Field(description="The class mix that is assumed; null if not calibrated.")
    coverage: float = Field(description="How often a set holds the true class, for each class.")
    malignant: list[str] = Field(description="The classes whose probabilities add up to the risk.")
    notes: list[str] = Field(description="Limits of this model's answers.")
    most_bytes: int = Field(description="The largest image file that is taken.")


class Case(BaseModel):
    """The answer for one image."""

    image: str = Field(description="The file's name, as it was sent.")
    probabilities: dict[str, float]
    decision: str = Field(description="The choice with the least expected cost.")
    diagnosis: str = Field(description="The class that is called, also where the decision is an action.")
    expected_costs: dict[str, float] = Field(description="For each choice; with no calibration, its score negated.")
    set: list[str] = Field(description="The prediction set.")
    risk: float | None = Field(description="The probability of a malignant class; null if the model knows none.")
    seen: str = Field(description="'content' or 'id' for an image that the model was made with; otherwise empty.")
    warning: str = Field(description="'unfamiliar image', or empty.")
    picture: str | None = Field(default=None, description="With explain: a small copy, as a data: address.")
    heat_map: str | None = Field(default=None, description="With explain: the evidence for the diagnosis, likewise.")


class Health(BaseModel):
    status: str = "ok"
    waiting: int = Field(description="The images that are being uploaded, waiting or being predicted.")
    places: int = Field(description="How many of those there may be.")


class Refusal(BaseModel):
    detail: str = Field(description="The cause, and the remedy.")
