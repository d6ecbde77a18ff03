"""``dermtail predict``."""

from pathlib import Path

from dermtail.data.inputs import Inputs
from dermtail.data.predictions import Predictions, is_prediction_file
from dermtail.files import StrPath, check_out_file
from dermtail.model.model import load
from dermtail.progress import Progress, silent


def predict(
    model: StrPath,
    inputs: Inputs,
    *,
    out: StrPath | None = None,
    isic: bool = False,
    device: str = "auto",
    precision: str | None = None,
    progress: Progress = silent,
) -> Predictions:
    """``load(model).predict(inputs)``, written to ``out``. Only an earlier table of predictions is replaced."""
    if out is not None:
        check_out_file(Path(out), "a table of predictions", is_prediction_file)
    predictions = load(model, device=device, precision=precision).predict(inputs, isic=isic, progress=progress)
    if out is not None:
        predictions.write(out)
    return predictions
