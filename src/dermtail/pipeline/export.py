"""``dermtail export``."""

from collections.abc import Sequence
from pathlib import Path

from dermtail.data.tables.encodings import parse_encodings
from dermtail.data.tables.frames import TableInput
from dermtail.errors import require_extra
from dermtail.files import StrPath, check_out_file
from dermtail.fusion.prevalence import Prevalence
from dermtail.model.model import load
from dermtail.model.options import DecisionOptions
from dermtail.progress import Progress, Step, silent


def export(
    model: StrPath,
    *,
    out: StrPath,
    cost: TableInput | None = None,
    rewards: TableInput | None = None,
    prevalence: Prevalence | None = None,
    encoding: str | Sequence[str] = (),
    progress: Progress = silent,
) -> Path:
    """Write the whole model as one ONNX file, in float32. Only an earlier export is replaced.

    ``cost`` or ``rewards`` replace the model's own costs, and ``prevalence`` its class mix.
    """
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    predictor = load(model).predictor(DecisionOptions(cost, rewards, prevalence, encodings=parse_encodings(encoding)))
    predictor.folder.require_images("be exported")

    from dermtail.model.ensemble import load_ensemble
    from dermtail.model.graph import Graph
    from dermtail.model.onnx_file import is_export, write_onnx

    out, manifest = Path(out), predictor.folder.manifest
    check_out_file(out, "an earlier export", is_export)
    progress(Step("Exporting", 0, 1))
    ensemble = load_ensemble(Path(model), manifest.members, len(manifest.classes))
    write_onnx(out, Graph(ensemble, manifest, predictor.rule))
    progress(Step("Exporting", 1, 1))
    return out
