"""``dermtail predict``."""

from collections.abc import Mapping
from pathlib import Path

from PIL import Image

from dermtail.data.inputs import Inputs
from dermtail.data.predictions import Predictions, is_prediction_file
from dermtail.errors import DermtailError
from dermtail.files import StrPath, check_out_file
from dermtail.fusion.prevalence import Prevalence
from dermtail.model.manifest import Layout, read_manifest
from dermtail.model.model import load
from dermtail.progress import Progress, silent


def predict(
    model: StrPath,
    inputs: Inputs,
    *,
    out: StrPath | None = None,
    cost: StrPath | None = None,
    rewards: StrPath | None = None,
    prevalence: Prevalence | None = None,
    coverage: float | None = None,
    min_sensitivity: Mapping[str, float] | None = None,
    isic: bool = False,
    device: str = "auto",
    precision: str | None = None,
    progress: Progress = silent,
) -> Predictions:
    """``load(model).predict(inputs)``, written to ``out``. Only an earlier table of predictions is replaced."""
    inputs = [inputs] if isinstance(inputs, str | Path | Image.Image) else list(inputs)
    if out is not None:
        check_out_file(Path(out), "a table of predictions", is_prediction_file)
        _check_not_read(Path(out), [Path(each) for each in (model, *inputs) if isinstance(each, str | Path)])
    predictions = load(model, device=device, precision=precision).predict(
        inputs,
        cost=cost,
        rewards=rewards,
        prevalence=prevalence,
        coverage=coverage,
        min_sensitivity=min_sensitivity,
        isic=isic,
        progress=progress,
    )
    if out is not None:
        predictions.write(out)
    return predictions


def _check_not_read(out: Path, sources: list[Path]) -> None:
    """A member's table, or one of the model's own, is a table of predictions too."""
    model, *inputs = (source.resolve() for source in sources)
    place = out.resolve()
    in_tables = place.parent in inputs and bool(read_manifest(model).tables)
    in_model = place in (Layout(model).val, model / "test.csv") or place.is_relative_to(model / "members")
    if place in inputs or in_model or (in_tables and place.exists()):
        raise DermtailError(f"{out} is part of the model or of its input. Choose another place.")
