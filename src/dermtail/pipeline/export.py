"""``dermtail export``."""

from collections.abc import Sequence
from pathlib import Path

from dermtail.data.tables.encodings import parse_encodings
from dermtail.errors import require_extra
from dermtail.files import StrPath, check_out_file
from dermtail.fusion.prevalence import Prevalence
from dermtail.model.predictor import DecisionOptions, Predictor
from dermtail.notes import Notes
from dermtail.progress import Progress, Step, silent


def export(
    model: StrPath,
    *,
    out: StrPath,
    cost: StrPath | None = None,
    rewards: StrPath | None = None,
    prevalence: Prevalence | None = None,
    encoding: str | Sequence[str] = (),
    progress: Progress = silent,
) -> Path:
    """Write the whole model as one ONNX file, in float32. Only an earlier export is replaced.

    ``cost`` or ``rewards`` replace the model's own costs, and ``prevalence`` its class mix.
    """
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    predictor, notes = Predictor(Path(model)), Notes()
    predictor.require_networks("be exported", notes)
    rule = predictor.rule(DecisionOptions(cost, rewards, prevalence, encodings=parse_encodings(encoding)), notes)

    from dermtail.model.graph import Graph
    from dermtail.model.networks import load_trunks
    from dermtail.model.onnx_file import is_export, write_onnx

    check_out_file(out := Path(out), "an earlier export", is_export)
    progress(Step("Exporting", 0, 1))
    members = predictor.manifest.members
    write_onnx(
        out,
        Graph(
            load_trunks(predictor.path, members, len(predictor.classes)), list(members), predictor.manifest.fusion, rule
        ),
        rule,
    )
    progress(Step("Exporting", 1, 1))
    return out
