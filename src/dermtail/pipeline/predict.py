"""``dermtail predict``."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from dermtail.data.cases.inputs import Inputs, as_list
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.tables.encodings import parse_encodings
from dermtail.data.tables.frames import TableInput, TableInputs, as_tables
from dermtail.errors import DermtailError
from dermtail.files import StrPath, check_out_file
from dermtail.fusion.prevalence import Prevalence
from dermtail.model.manifest import read_manifest
from dermtail.model.model import load
from dermtail.model.options import DecisionOptions
from dermtail.model.prediction import Request, predict_table
from dermtail.predictions.reading import is_prediction_file
from dermtail.predictions.table import Predictions
from dermtail.progress import Progress, silent


def predict(
    model: StrPath,
    inputs: Inputs,
    *,
    out: StrPath | None = None,
    cases: TableInputs = (),
    cost: TableInput | None = None,
    rewards: TableInput | None = None,
    prevalence: Prevalence | None = None,
    coverage: float | None = None,
    min_sensitivity: Mapping[str, float] | None = None,
    isic: bool = False,
    class_map: Mapping[str, str] | None = None,
    encoding: str | Sequence[str] = (),
    explain: StrPath | None = None,
    device: str = "auto",
    precision: str | None = None,
    progress: Progress = silent,
) -> Predictions:
    """``load(model).predict(inputs)``, written to ``out``. Only an earlier table of predictions is replaced."""
    given = as_list(inputs)
    if out is not None:
        check_out_file(Path(out), "an earlier output of this command", partial(is_prediction_file, isic=isic))
        sources = {
            Path(each).resolve() for each in (*given, *as_tables(cases, "cases")) if isinstance(each, str | Path)
        }
        place = Path(out).resolve()
        if place.exists() and (place in sources or (place.parent in sources and read_manifest(Path(model)).tables)):
            raise DermtailError(f"{out} is among the inputs. Choose another place.")
    mapping, encodings = ClassMap(class_map or {}), parse_encodings(encoding)
    options = DecisionOptions(cost, rewards, prevalence, coverage, min_sensitivity or {}, mapping, encodings, isic)
    predictor = load(model, device=device, precision=precision).predictor(options)
    predictions = predict_table(predictor, Request(given, as_tables(cases, "cases"), explain), progress)
    if out is not None:
        predictions.write(out)
    return predictions
