"""Writing trained networks into a model folder."""

from dataclasses import astuple, fields
from pathlib import Path

from pydantic import TypeAdapter

from dermtail.data.tables import write_table
from dermtail.evaluation.history import Epoch
from dermtail.model.manifest import Layout, NetworkEntry
from dermtail.networks.backbone import Backbone, save_weights
from dermtail.networks.head import head_of
from dermtail.networks.spec import BackboneSpec
from dermtail.training.pool import TrainedNetwork
from dermtail.training.settings import MemberSettings


def save_network(root: Path, trained: TrainedNetwork, member: MemberSettings, folds: int) -> NetworkEntry:
    """Frozen weights go under ``backbones/``, once; fine-tuned ones go with their fold."""
    layout = Layout(root)
    name = trained.backbone.digest[:12] + ("" if member.frozen else "-tuned")
    if not layout.backbone(name).exists():
        layout.backbone(name).mkdir(parents=True)
        layout.backbone_spec(name).write_bytes(TypeAdapter(BackboneSpec).dump_json(trained.backbone.spec, indent=1))
        if member.frozen:
            trained.backbone.save(layout.backbone(name))
    folder = layout.fold(trained.member, trained.fold)
    save_weights(trained.network[-1], layout.head(trained.member, trained.fold))
    if isinstance(tuned := trained.network[0], Backbone):
        tuned.save(folder)
    write_table(folder / "history.csv", [field.name for field in fields(Epoch)], map(astuple, trained.course.history))
    return NetworkEntry(
        backbone=name,
        frozen=member.frozen,
        hidden=member.hidden,
        views=member.views,
        folds=folds,
        output=head_of(trained.network).kind,
    )
