"""Writing a model's graph as one ONNX file that describes itself."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

from dermtail.data.cases.schema import METADATA
from dermtail.errors import DermtailError, first_line
from dermtail.files import in_units, new_file
from dermtail.model.graph import MODALITY, Graph

_OPSET = 20
_MOST_BYTES = 2.1e9  # Protocol buffers end at 2 GiB.
_TOLERANCE = 1e-3
_FRAMINGS = {
    "crop": "Crop the centre square (its corner rounded down), and resize it to size × size.",
    "pad": "Resize the longer side to size (the other rounded), and centre it on a black square (rounded down).",
}
_NOTICE = "A skin-lesion classifier made with dermtail. For research only; not a medical device."


def write_onnx(path: Path, graph: Graph) -> None:
    """The file is kept only if ONNX Runtime gives the graph's probabilities, at another batch size than was traced."""
    size = sum(tensor.nbytes for tensor in (*graph.parameters(), *graph.buffers()))
    if size > _MOST_BYTES:
        raise DermtailError(
            f"The weights take {in_units(size)}, and one ONNX file holds {in_units(_MOST_BYTES)}. "
            "Export a model with fewer members or folds."
        )
    model, probes = _converted(graph.eval(), _probes(graph, 2)), _probes(graph, 3)
    model.producer_name, model.producer_version, model.doc_string = "dermtail", version("dermtail"), _NOTICE
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in _about(graph).items()})
    with new_file(path) as draft:
        draft.write_bytes(model.SerializeToString())
        del model
        session = onnxruntime.InferenceSession(draft, providers=["CPUExecutionProvider"])
        theirs = session.run(None, {name: probe.numpy() for name, probe in zip(graph.inputs, probes, strict=True)})[0]
        del session
        with torch.no_grad():
            if not (gap := abs(theirs - graph(probes)[0].numpy()).max()) <= _TOLERANCE:
                raise DermtailError(
                    f"In ONNX Runtime the model's probabilities move by {gap:.2g}, so it is not written."
                )


def is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\x12\x08dermtail" in file.read(16)  # The second field of an ONNX file is its producer.


def _probes(graph: Graph, n_images: int) -> list[torch.Tensor]:
    """Noise for images, the modalities in turn, and each field's mean or first category."""
    rng, schema = np.random.default_rng(0), graph.schema
    probes = [torch.from_numpy(rng.integers(0, 256, (n_images, side, side, 3), np.uint8)) for side, _ in graph.frames]
    if MODALITY in graph.inputs:
        probes.append(torch.arange(n_images) % len(schema.modalities))
    if METADATA in graph.inputs:
        probes.append(torch.tensor([field.centre for field in schema.metadata.fields]))
    return probes


def _converted(graph: Graph, example: list[torch.Tensor]) -> onnx.ModelProto:
    batch = torch.export.Dim("batch")
    try:
        with _quiet(), torch.no_grad():
            program = torch.onnx.export(
                graph,
                (example,),
                input_names=graph.inputs,
                output_names=graph.outputs,
                dynamic_shapes=([None if name == METADATA else {0: batch} for name in graph.inputs],),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise DermtailError(
            f"torch can't convert these networks to ONNX: {first_line(error.__cause__ or error)} Try another backbone."
        ) from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, which name the user's folders.
    return program.model_proto


def _about(graph: Graph) -> dict[str, object]:
    rule, schema = graph.rule, graph.schema
    mix = rule.mix
    return {
        "classes": rule.costs.classes,
        "choices": rule.costs.choices,
        "costs": rule.matrix().tolist(),
        "prevalence": None if mix is None else mix.tolist(),
        "malignant": rule.costs.cancers,
        "referral": asdict(rule.referral) if rule.referral else None,
        "inputs": [
            {
                "name": name,
                "size": size,
                "framing": framing,
                "resample": "bicubic",
                "steps": f"Turn the image upright, as 8-bit sRGB. {_FRAMINGS[framing]} Use Pillow's bicubic filter.",
            }
            for name, (size, framing) in zip(graph.inputs, graph.frames, strict=False)
        ],
        "one_case_a_run": not schema.is_plain,
        "modalities": schema.modalities if schema.modality_column else [],
        "metadata": [{"name": field.name, "categories": field.categories} for field in schema.metadata.fields],
    }


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are about its own workings."""
    loggers = {each: each.level for each in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))}
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
