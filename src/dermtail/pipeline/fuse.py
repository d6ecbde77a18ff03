"""``dermtail fuse``."""

from collections.abc import Sequence
from importlib.metadata import version
from itertools import compress
from pathlib import Path
from typing import Unpack, cast

from dermtail import notes
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.names import among
from dermtail.data.sources.mixes import source_counts
from dermtail.data.tables.frames import TableInput, TableInputs, as_tables
from dermtail.files import StrPath, check_out_folder, new_folder
from dermtail.fusion.costs import load_objective
from dermtail.fusion.rules import Rule, check_rule
from dermtail.model.integrity import seal
from dermtail.model.manifest import Manifest
from dermtail.model.seen import write_seen
from dermtail.model.stored_members import copy_networks
from dermtail.pipeline.members import load_members
from dermtail.pipeline.model_report import describe
from dermtail.pipeline.scored_fusion import Result, ScoringOptions, fuse_and_score
from dermtail.predictions.members import MemberInputs, as_members
from dermtail.progress import Progress, Step, silent
from dermtail.report.content import Report

_METHOD = (
    "Each image was predicted by a fusion fitted without it. If these images also chose the members' epochs or "
    "settings, the figures are somewhat hopeful."
)
_TEST_OF_MODELS = "No test image had a part in the training, nor in choosing the epochs, the fusion or the calibration."
_TEST_OF_TABLES = (
    "No test image had a part in the fusion or the calibration. dermtail can't tell how the members were trained: the "
    "figures hold only if they never saw these images or their lesions."
)


@notes.gathering()
def fuse(
    members: MemberInputs,
    truth: TableInputs = (),
    *,
    out: StrPath,
    split: TableInput | None = None,
    cost: TableInput | None = None,
    rewards: TableInput | None = None,
    malignant: Sequence[str] = (),
    rule: str = "auto",
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Result:
    """Fuse classifiers that are already trained into one calibrated, cost-aware model.

    Args:
        members: Tables of predictions, folders of them, a dictionary of data frames by name, or model folders.
        truth: The label tables of the members' tables. Model folders need none.
        out: The model folder to write.
        split: The split that the members were trained on. Its validation part fits the fusion, and its test part scores
            it.
        cost: What each mistake costs: `"cancer-first"` (the default), `"balanced"`, `"accuracy"`, `"macro-f1"`,
            `"csaf-a"`, `"csaf-b"`, or a table.
        rewards: In place of `cost`, a table in which higher is better.
        malignant: The classes that are cancers. By default they are known by their names, or are the model folders'
            own.
        rule: `"auto"`, or one of the paper's rules: `"cs-af"`, `"af"`, `"average"` or `"vote"`.
        overwrite: Replace an earlier result in `out`. Files that dermtail did not write are never replaced.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.
        **options: How to read the tables: `id_column`, `label_column`, `group_column`, `encoding`, `class_map`, `drop`
            and `where`. See `ReadingOptions`.

    Returns:
        The model's scores, the pooling that won and each member's weight.

    Raises:
        DermtailError: The members don't share their ids and classes, the rule doesn't suit the costs, or `out` is
            taken.

    Example:
        ```python
        from pathlib import Path

        tables = sorted(Path("model").glob("members/*/held_out.csv"))  # Or any tool's tables, one for each member.
        result = dermtail.fuse(tables, "labels.csv", out="fused")
        print(result.pooling, result.weights)
        ```
    """
    check_out_folder(out := Path(out), overwrite)
    reading = Reading(**options)
    pool = load_members(as_members(members), as_tables(truth, "labels"), split, reading)
    classes, stored = pool.held_out.labels.classes, pool.stored
    costs = load_objective(cost, classes, rewards, reading.encodings)
    check_rule(rule, costs)
    listed = [name for member in stored.values() for name in member.manifest.cancers()]
    cancers = pool.held_out.labels.cancers(malignant or list(compress(classes, among(classes, listed))))
    tested = _TEST_OF_MODELS if stored else _TEST_OF_TABLES
    scoring = ScoringOptions(
        costs, cast(Rule, rule), pool.seen.split.labels.counts(), cancers, "Held-out images", _METHOD, tested
    )
    with new_folder(out, overwrite) as draft:
        progress(Step("Fusing and reporting", 0, 1))
        outcome = fuse_and_score(draft, pool.held_out, pool.test, scoring, progress)
        sources = source_counts(pool.held_out.labels)
        outcome = outcome.with_sources(sources, cancers)
        copy_networks(stored, classes, draft)
        manifest = Manifest(
            classes=classes,
            members={name: member.entry for name, member in stored.items()},
            tables=() if stored else tuple(pool.held_out.members),
            class_map={} if stored else dict(reading.class_map.renames),
            fusion=outcome.fused.fusion,
            costs=outcome.costs,
            precision="auto" if all(member.manifest.precision == "auto" for member in stored.values()) else "float32",
            malignant=cancers,
            sources=sources,
            libraries={name: version(name) for name in ("dermtail", "numpy")},
        )
        write_seen(draft, pool.seen)
        pool.seen.split.write(draft / "split.csv")
        title = f"Fusion report: {out.resolve().name}"
        report = Report(
            title, outcome.parts, notes.current(), {}, outcome.fused, sources=outcome.sources, suspects=outcome.suspects
        )
        describe(draft, manifest, report, pool.seen.split)
        seal(draft, manifest)
        progress(Step("Fusing and reporting", 1, 1))
    return outcome.result(out)
