"""``dermtail predict``."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from dermtail import notes
from dermtail.cluster import on_cluster
from dermtail.data.cases.inputs import Inputs, as_list
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.tables.encodings import parse_encodings
from dermtail.data.tables.frames import TableInput, TableInputs, as_tables
from dermtail.errors import DermtailError
from dermtail.files import StrPath, check_out_file
from dermtail.fusion.prevalence import Prevalence
from dermtail.journal import journal_for
from dermtail.model.model import ModelInput, folder_of
from dermtail.model.options import DecisionOptions
from dermtail.model.prediction import Request, predict_table
from dermtail.model.predictor import Predictor
from dermtail.predictions.reading import is_prediction_file
from dermtail.predictions.table import Predictions
from dermtail.progress import Progress, silent
from dermtail.report.outputs import Outputs


@notes.gathering()
def predict(
    model: ModelInput,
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
    report: StrPath | None = None,
    similar: int = 0,
    device: str = "auto",
    precision: str | None = None,
    ray: str | None = None,
    progress: Progress = silent,
) -> Predictions:
    """Predict with a model, and write the table. To predict many times, `load` the model once.

    Args:
        model: The model folder, or a loaded model.
        inputs: Image files, folders, PIL images or arrays, or a dictionary of those by id. A model of lesions also
            takes `Case` objects. A model fused from tables takes its members' tables, and a model of embeddings takes
            embeddings.
        out: The CSV file to write, if any. Only an earlier table of predictions is replaced. If the run is stopped,
            the same call resumes it, unless it draws heat maps.
        cases: Tables that give each image's lesion, modality and metadata, if the model takes those.
        cost: Costs to decide by in place of the model's own: a name, as for `train`, or a table.
        rewards: In place of `cost`, a table in which higher is better.
        prevalence: The prevalence of the new images: a dictionary, a table `class,prevalence`, or a source's name. By
            default, that of the model's validation images.
        coverage: Add a conformal prediction set to each row. For each class, about this share of its images have it in
            their set, if they are like the validation ones.
        min_sensitivity: Shift the decisions until these shares of these classes are found, as in `{"MEL": 0.95}`.
        isic: Give a submission for the ISIC challenge, in its own columns and with no decisions. The other options of
            the decision are then refused, except `prevalence` for MILK10k.
        class_map: Classes to rename or merge before deciding, as in `{"AK": "AKIEC"}`.
        encoding: The tables' text encoding, such as `"cp1252"`, or `"FILE=NAME"` for one table. The default is UTF-8.
        explain: A folder that gets a heat map for each image.
        report: An HTML file to write, with the photograph and heat maps of each of the 500 cases at most risk.
        similar: How many labelled images from the model's records the report shows beside each image.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        precision: `"auto"` (16 bits where that is fast), `"float32"` or `"float16"`. By default, as the model was
            trained.
        ray: The address of a Ray cluster, such as `"auto"`, whose workers then run the backbone on the images.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.

    Returns:
        Probabilities and a decision for each image or lesion. An unreadable image has no row, and is listed in
        `failures`.

    Raises:
        DermtailError: The model is damaged, there is nothing to predict, `out` is taken, or an option doesn't suit the
            model.

    Example:
        ```python
        predictions = dermtail.predict("model", "new-images", coverage=0.9, out="preds.csv")
        print(predictions.to_frame().head(), predictions.failures)
        ```
    """
    given, folder = as_list(inputs), folder_of(model, "cpu" if ray else device, precision)
    if out is not None:
        check_out_file(Path(out), "an earlier output of this command", partial(is_prediction_file, isic=isic))
        sources = {
            Path(each).resolve() for each in (*given, *as_tables(cases, "cases")) if isinstance(each, str | Path)
        }
        place = Path(out).resolve()
        if place.exists() and (place in sources or (place.parent in sources and folder.manifest.tables)):
            raise DermtailError(f"{out} is among the inputs. Choose another place.")
    if ray and (explain is not None or report is not None):
        raise DermtailError("Heat maps are drawn on one machine. Leave out --ray, or --explain and --report.")
    if report is None and similar:
        raise DermtailError("--similar adds pictures to the report. Give --report FILE too.")
    if report is not None:
        if isic or (out is not None and Path(out).resolve() == Path(report).resolve()):
            raise DermtailError("--report needs a file of its own, and the decisions that --isic leaves out.")
        Outputs.checked(report, None)
    mapping, encodings = ClassMap(class_map or {}), parse_encodings(encoding)
    options = DecisionOptions(cost, rewards, prevalence, coverage, min_sensitivity or {}, mapping, encodings, isic)
    predictor = Predictor(folder, options)
    review = None
    if report is not None:
        from dermtail.pipeline.review import Review  # A plain prediction does not wait for matplotlib.

        review = Review(predictor, similar, progress)
    with on_cluster(ray, device), journal_for(out) as journal:
        request = Request(given, as_tables(cases, "cases"), explain, review.add if review else None, journal)
        predictions = predict_table(predictor, request, progress)
        if out is not None:
            predictions.write(out)
    if review and report is not None:
        review.write(Path(report), predictions)
    return predictions
