"""What a new model's members predict for its validation and test cases when one field of the metadata is hidden."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from dermtail.data.arrays import Floats
from dermtail.data.cases.schema import METADATA
from dermtail.model.ensemble import load_head
from dermtail.networks.metadata import MetadataEncoder
from dermtail.networks.spec import NetworkEntry
from dermtail.pipeline.plan import Plan
from dermtail.predictions.stack import Stack
from dermtail.training.execution.run_store import RunStore


@torch.no_grad()
def without_each_field(
    plan: Plan, store: RunStore, entries: Mapping[str, NetworkEntry], held_out: Stack, test: Stack | None
) -> tuple[dict[str, Stack], dict[str, Stack]]:
    """The two stacks again, under the name of each field. A lone field needs none: its pattern stands for it."""
    inputs, held_by = plan.dataset.inputs, plan.held_by()
    fields, val_rows, test_rows = inputs.schema.metadata.fields, np.flatnonzero(held_by), plan.split.rows("test")
    if len(fields) < 2:
        return {}, {}
    members = defaultdict(list)
    for name, entry in entries.items():
        for fold in range(entry.folds if entry.input == METADATA else 0):
            folder = store.read(name, fold).folder
            members[name].append(
                (MetadataEncoder.load(folder).eval(), load_head(folder, entry, len(held_out.labels.classes)))
            )
    hidden_val, hidden_test = {}, {}
    for number, field in enumerate(fields):
        codes = torch.from_numpy(inputs.metadata.copy())
        codes[:, number] = torch.nan
        found = {}  # [fold, case, class] for each member.
        for name, member in members.items():
            folds = [head.probabilities(encoder(codes)[:, None]) for encoder, head in member]
            found[name] = torch.stack(folds).numpy().astype(float)
        own_fold = {name: each[held_by[val_rows] - 1, val_rows][None] for name, each in found.items()}
        hidden_val[field.name] = _with_members(held_out, own_fold)
        if test:
            hidden_test[field.name] = _with_members(test, {name: each[:, test_rows] for name, each in found.items()})
    return hidden_val, hidden_test


def _with_members(stack: Stack, members: Mapping[str, Floats]) -> Stack:
    """The stack with other ``[fold, row, class]`` probabilities for some members, on the rows that they predicted."""
    folds = [fold.copy() for fold in stack.folds]
    for name, own in members.items():
        at = stack.members.index(name)
        for fold, probabilities in zip(folds, own, strict=True):
            fold[:, at] = np.where(np.isnan(fold[:, at]), np.nan, probabilities)
    return replace(stack, folds=folds)
