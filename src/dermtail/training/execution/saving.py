"""Writing trained networks, as a model folder holds them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, fields
from pathlib import Path

from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import save_file

from dermtail.data.cases.schema import IMAGE
from dermtail.data.kinds import PICTURES
from dermtail.data.tables.table import write_table
from dermtail.evaluation.history import Epoch
from dermtail.networks.backbone import Backbone
from dermtail.networks.spec import (
    HEAD_FILE,
    LORA_FILE,
    MEANS_FILE,
    OOD_FILE,
    ORIGIN_FILE,
    SPEC_FILE,
    BackboneSpec,
    NetworkEntry,
    Origin,
)
from dermtail.networks.tuning import save_lora
from dermtail.networks.weights import save_weights
from dermtail.training.execution.feature_summary import summarise_features
from dermtail.training.execution.tasks import TrainedNetwork
from dermtail.training.settings import MemberSettings


def backbone_name(backbone: Backbone, member: MemberSettings) -> str:
    return backbone.digest[:12] + ("-tuned" if member.stores_backbone else "")


def save_backbone(folder: Path, backbone: Backbone, member: MemberSettings) -> None:
    """Frozen weights go here, once; fine-tuned ones go with their fold."""
    (folder / SPEC_FILE).write_bytes(TypeAdapter(BackboneSpec).dump_json(backbone.spec, indent=1))
    if backbone.origin:
        (folder / ORIGIN_FILE).write_bytes(TypeAdapter(Origin).dump_json(backbone.origin))
    if not member.stores_backbone:
        with _as_os_error():
            backbone.save(folder)


def save_network(folder: Path, trained: TrainedNetwork, member: MemberSettings, folds: int) -> NetworkEntry:
    name, detects = member.input or IMAGE, member.reads_images and trained.fold == 0
    is_lora = member.has_backbone and member.lora_rank > 0
    with _as_os_error():
        save_weights(trained.network.head, folder / HEAD_FILE)
        if is_lora:
            save_lora(trained.network.encoder, folder / LORA_FILE)
        else:
            trained.network.encoder.save(folder)
        if detects:
            summary = summarise_features(trained)
            (folder / OOD_FILE).write_bytes(summary.check.to_bytes())
            save_file({"means": summary.class_means}, folder / MEANS_FILE)
    write_table(folder / "history.csv", [field.name for field in fields(Epoch)], map(astuple, trained.result.history))
    kind = trained.dataset.inputs.kind if member.reads_images else PICTURES
    return NetworkEntry(
        backbone=backbone_name(trained.backbone, member) if trained.backbone else None,
        frozen=member.frozen,
        hidden=member.hidden,
        views=member.views,
        folds=folds,
        output=trained.network.head.kind,
        familiarity=detects,
        input=name,
        embedding_width=kind.width,
        made_by=kind.made_by,
        lora=is_lora,
    )


@contextmanager
def _as_os_error() -> Iterator[None]:
    """safetensors reports a full disk under its own type."""
    try:
        yield
    except SafetensorError as error:
        raise OSError(str(error)) from error
