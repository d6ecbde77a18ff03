"""``dermtail fuse``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from itertools import compress
from pathlib import Path
from typing import Unpack, cast

import numpy as np

from dermtail import notes
from dermtail.data.cases.schema import CaseSchema
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.names import among
from dermtail.data.sources.mixes import source_counts
from dermtail.data.tables.frames import TableInput, TableInputs, as_tables
from dermtail.files import StrPath
from dermtail.fusion.costs import load_objective
from dermtail.fusion.rules import Rule, check_rule
from dermtail.model.destination import Destination
from dermtail.model.policy import Policy
from dermtail.model.stored_members import merged_schema, pooled_networks
from dermtail.pipeline.members import MembersOrModels, load_members
from dermtail.pipeline.scored_fusion import Result, ScoringOptions, fuse_and_score
from dermtail.progress import Progress, Step, silent

_METHOD = (
    "Each image was predicted by a fusion fitted without it. If these images also chose the members' epochs or "
    "settings, the figures are somewhat optimistic."
)
_TEST_OF_MODELS = "No test image had a part in the training, nor in choosing the epochs, the fusion or the calibration."
_TEST_OF_TABLES = (
    "No test image had a part in the fusion or the calibration. dermtail can't tell how the members were trained: the "
    "figures hold only if they never saw these images or their lesions."
)


@notes.gathering()
def fuse(
    members: MembersOrModels,
    truth: TableInputs = (),
    *,
    out: StrPath,
    split: TableInput | None = None,
    cost: TableInput | None = None,
    rewards: TableInput | None = None,
    malignant: Sequence[str] = (),
    refer: float | None = None,
    min_sensitivity: Mapping[str, float] | None = None,
    rule: str = "auto",
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Result:
    """Fuse classifiers that are already trained into one calibrated, cost-aware model.

    Args:
        members: Tables of predictions, folders of them, a dictionary of data frames by name, or models. A model
            needs its records beside it.
        truth: The label tables of the members' tables. Model folders need none.
        out: The model folder to write.
        split: The split that the members were trained on. Its validation set fits the fusion, and its test set scores
            it.
        cost: What each mistake costs: `"cancer-first"` (the default), `"balanced"`, `"accuracy"`, `"macro-f1"`,
            `"csaf-a"`, `"csaf-b"`, or a table.
        rewards: In place of `cost`, a table in which higher is better.
        refer: The share of all cancers to be referred, by a threshold that the model stores. The default is 0.95.
        min_sensitivity: Floors for the model to store: the least share to find of some classes, as in `{"MEL": 0.9}`.
        malignant: The classes that are cancers. By default they are known by their names, or are the model folders'
            own.
        rule: `"auto"`, or one of the paper's rules: `"cs-af"`, `"af"`, `"average"` or `"vote"`.
        overwrite: Replace an earlier result in `out`. Files that dermtail did not write are never replaced.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.
        **options: How to read the tables: `id_column`, `label_column`, `group_column`, `encoding`, `class_map`, `drop`
            and `where`. See `ReadingOptions`.

    Returns:
        The model's scores, the ensemble that won and each member's weight.

    Raises:
        DermtailError: The members don't share their ids and classes, the rule doesn't suit the costs, or `out` is
            taken.

    Example:
        ```python
        from pathlib import Path

        tables = sorted(Path("model.records").glob("members/*/held_out.csv"))  # Or any tool's tables.
        result = dermtail.fuse(tables, "labels.csv", out="fused")
        print(result.pooling, result.weights)
        ```
    """
    destination, reading = Destination(Path(out), overwrite), Reading(**options)
    destination.check()
    given = load_members(members, as_tables(truth, "labels"), split, reading)
    classes, models = given.held_out.labels.classes, given.models
    costs = load_objective(cost, classes, rewards, reading.encodings)
    check_rule(rule, costs)
    listed = [name for model in models for name in model.manifest.cancers()]
    cancers = given.held_out.labels.cancers(malignant or list(compress(classes, among(classes, listed))))
    policy = Policy(refer, min_sensitivity or {})
    policy.check(classes, cancers)
    entries = {name: member.entry for name, member in given.stored.items() if member.entry}
    schema = merged_schema(models) if models else CaseSchema()
    counts = given.seen.cases(np.arange(len(given.seen.folds))).counts()
    tested = _TEST_OF_MODELS if entries else _TEST_OF_TABLES
    scoring = ScoringOptions(
        costs, cast(Rule, rule), counts, cancers, f"Validation {schema.per}s", _METHOD, tested, policy=policy
    )
    progress(Step("Fusing and reporting", 0, 1))
    sources = source_counts(given.held_out.labels)
    outcome = fuse_and_score(given.held_out, given.test, scoring, progress).with_sources(sources, cancers)
    maps = [ClassMap(model.manifest.class_map, model.manifest.dropped) for model in models] or [reading.class_map]
    pool = outcome.pool(
        f"Fusion report: {destination.folder.resolve().name}",
        given.seen,
        pooled_networks(given.stored, classes, schema),
        cases=schema,
        members=entries,
        tables=() if entries else tuple(given.held_out.members),
        class_map={old: new for each in maps for old, new in each.renames.items()},
        dropped=tuple(dict.fromkeys(name for each in maps for name in each.dropped)),
        precision="auto" if all(model.manifest.precision == "auto" for model in models) else "float32",
        malignant=cancers,
        sources=sources,
        parents=tuple(model.as_parent for model in models),
        libraries={"numpy": version("numpy")},
    )
    replace(pool, inherited=frozenset().union(*(model.digests for model in models))).save(destination)
    progress(Step("Fusing and reporting", 1, 1))
    return outcome.result(destination.folder)
