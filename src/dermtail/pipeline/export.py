"""``dermtail export``."""

from collections.abc import Sequence
from pathlib import Path

from dermtail import notes
from dermtail.data.tables.encodings import parse_encodings
from dermtail.data.tables.frames import TableInput
from dermtail.errors import require_extra
from dermtail.files import StrPath, check_out_file
from dermtail.fusion.prevalence import Prevalence
from dermtail.model.model import ModelInput, folder_of
from dermtail.model.options import DecisionOptions
from dermtail.model.predictor import Predictor
from dermtail.progress import Progress, Step, silent


@notes.gathering()
def export(
    model: ModelInput,
    *,
    out: StrPath,
    cost: TableInput | None = None,
    rewards: TableInput | None = None,
    prevalence: Prevalence | None = None,
    encoding: str | Sequence[str] = (),
    progress: Progress = silent,
) -> Path:
    """Write the whole model as one ONNX file, in float32.

    Args:
        model: The model folder, or a loaded model.
        out: The file to write. Only an earlier export is replaced.
        cost: Costs to decide by in place of the model's own: a name, as for `train`, or a table.
        rewards: In place of `cost`, a table in which higher is better.
        prevalence: The prevalence of the new images: a dictionary, a table `class,prevalence`, or a source's name. By
            default, that of the model's validation images.
        encoding: The tables' text encoding, such as `"cp1252"`, or `"FILE=NAME"` for one table. The default is UTF-8.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.

    Returns:
        The file `out`.

    Raises:
        DermtailError: The extra `onnx` is missing, the model takes no images or is too large, or ONNX Runtime disagrees
            with torch.
    """
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    predictor = Predictor(
        folder_of(model), DecisionOptions(cost, rewards, prevalence, encodings=parse_encodings(encoding))
    )
    predictor.folder.require_images("be exported")

    from dermtail.model.ensemble import load_ensemble
    from dermtail.model.graph import Graph
    from dermtail.model.onnx_file import is_export, write_onnx

    out, manifest = Path(out), predictor.folder.manifest
    check_out_file(out, "an earlier export", is_export)
    progress(Step("Exporting", 0, 1))
    ensemble = load_ensemble(predictor.folder.files, manifest)
    write_onnx(out, Graph(ensemble, manifest, predictor.rule))
    progress(Step("Exporting", 1, 1))
    return out
