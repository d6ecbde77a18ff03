"""Results as tables on the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.table import Column, Table

from dermtail.cli.console import complain, out, printable, say
from dermtail.errors import listing
from dermtail.evaluation.differences import Differences
from dermtail.evaluation.scores import Scores
from dermtail.files import in_gib
from dermtail.model.layout import REPORT, records_of
from dermtail.report import answers, input_tables, score_tables, source_tables, tables
from dermtail.report.comparison_tables import SideBySide
from dermtail.report.wording import intervals_sentence, percent, plural, too_small_sentence

if TYPE_CHECKING:
    from dermtail.auditing.findings import Audit
    from dermtail.pipeline.plan import Plan
    from dermtail.pipeline.scored_fusion import Result


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = (
        Column(printable(name), justify="right" if at else "left", overflow="fold") for at, name in enumerate(header)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    out.print(table)


def print_answer(sentences: Iterable[str]) -> None:
    for text in sentences:
        say(text)


def print_scores(parts: Mapping[str, Scores | None], verbose: bool = False, with_subgroups: bool = False) -> None:
    """The answer for the last part, after any tables that were asked for."""
    scored = {name: scores for name, scores in parts.items() if scores}
    last, scores = list(scored.items())[-1]
    if verbose:
        _print_score_tables(scored)
    if with_subgroups:
        for trait in scores.subgroups:
            show(score_tables.subgroups(scores, trait))
            if scores.malignant.n:
                show(score_tables.subgroup_cancers(scores, trait))
        _say_too_small(scores)
    print_answer(answers.of_scores(scores, last))


def _print_score_tables(scored: Mapping[str, Scores]) -> None:
    last, scores = list(scored.items())[-1]
    cancers = scores.malignant
    if scores.triage:
        show(score_tables.referrals(scores))
    if scores.readers:
        show(score_tables.readers(scores.readers, scores.per))
    if cancers.classes:
        where = f" ({last.lower()})" if len(scored) > 1 else ""
        say(f"Missed cancers{where}: {cancers.missed:,} of {cancers.n:,} {scores.per}s. {cancers.missed_means}")
        show(score_tables.missed_cancers(scores))
    say(scores.decision_rule)
    headed = {f"{name}, {each.n:,} {each.per}s": each for name, each in scored.items()}
    show(score_tables.overall(headed, score_tables.OVERALL | {"Calibration slope": "calibration_slope"}))
    columns = {plural(scores.per): "n"} | score_tables.BY_CLASS
    show(tables.figure_table("", "", last, scores.per_class.items(), columns))
    if 0 < cancers.n < scores.n:
        show(score_tables.malignant(cancers))
    if scores.binary:
        show(score_tables.binary(scores.binary))
    if scores.set_size:
        show(score_tables.sets(scores))
    if scores.actions:
        show(score_tables.actions(list(scores.per_class), scores.actions))
        show(score_tables.policies(scores, scores.actions))
    say(f"{intervals_sentence(scores.unit)} Costs: {scores.cost}.")


def note_malignant(scores: Scores) -> None:
    """On standard error, beside JSON."""
    complain("", "", scores.cancers_sentence())


def print_comparison_tables(models: Mapping[str, Scores], differences: Mapping[str, Differences]) -> None:
    sides = SideBySide(models, differences, brief=True)
    scores, cancers = sides.first, sides.first.malignant
    if scores.triage:
        show(sides.triage())
    if cancers.classes:
        show(sides.missed_cancers())
        say(cancers.missed_means)
    for name, each in models.items():
        say(f"{name}: {each.decision_rule}")
    show(sides.overall())
    if 0 < cancers.n < scores.n:
        show(sides.malignant())
    if scores.binary:
        show(sides.binary(scores.binary.positive))
    for table in sides.by_class():
        show(table)
    say(f"{intervals_sentence(scores.unit)} Each model's own are in the report, and in --json. Costs: {scores.cost}.")


def print_comparison(
    models: Mapping[str, Scores], differences: Mapping[str, Differences], verbose: bool, with_subgroups: bool
) -> None:
    sides = SideBySide(models, differences, brief=True)
    if verbose:
        print_comparison_tables(models, differences)
    if with_subgroups:
        for table in (table for trait in sides.first.subgroups for table in sides.subgroups(trait)):
            show(table)
        _say_too_small(sides.first)
    print_answer(answers.of_comparison(models, differences))


def print_result(result: "Result", verbose: bool) -> None:
    if verbose:
        print_table(["Member", "Weight"], ([name, f"{weight:.3f}"] for name, weight in result.weights.items()))
        say(result.reason)
        if result.inputs and (gains := input_tables.gains(result.inputs["val"], result.val.per, "val")).rows:
            say("What each input adds, on the validation rows:")
            show(gains)
        for part, sources in result.sources.items():
            say(f"By source, on the {'validation rows' if part == 'val' else 'test set'}:")
            show(source_tables.overall(sources, part))
    print_scores({"Validation": result.val, "Test": result.test}, verbose)
    say_written(result.model)


def say_written(model: Path) -> None:
    say(f"Wrote the model {model}, which may be shared, and {records_of(model)}, which names and shows its cases.")
    say(f"The whole report is {records_of(model) / REPORT}")


def print_audit(audit: "Audit", has_images: bool, verbose: bool) -> None:
    if audit.classes and verbose:
        rows = ([c, f"{n:,}", percent(n / audit.n), f"{audit.groups[c]:,}"] for c, n in audit.classes.items())
        print_table(["Class", "Images", "Share", "Groups" if audit.unit == "image" else f"{audit.unit.title()}s"], rows)
    print_answer(f"{name}: {count:,}" for name, count in audit.summary(has_images).items())

    def torn(groups: Sequence[Mapping[str, str]]) -> list[str]:
        return [
            " = ".join(f"{image} ({value})" for value, image in {v: i for i, v in g.items()}.items()) for g in groups
        ]

    examples = {
        "Without a label": audit.unlabelled if audit.classes else [],
        "Without an image": audit.missing,
        "Unreadable": [f"{image} ({cause})" for image, cause in audit.unreadable.items()],
        "Copies": [" = ".join(images[:4]) for images in audit.copies],
        "Near-duplicates": [f"{pair.image_a} = {pair.image_b}" for pair in audit.near_duplicates],
        "Two labels": torn(audit.conflicts),
        "Across the split": torn(audit.crossing or ()),
    }
    for finding, items in examples.items():
        if items:
            say(f"{finding}: {listing(items, 3)}")
    print_answer(audit.answer()[1:] or audit.answer())


def print_members(planned: "Plan") -> None:
    for number, (name, member) in enumerate(planned.to_dict()["members"].items(), 1):
        if member["input"] == "metadata":
            say(f"{number}. {name}: a small network on the metadata, up to {member['epochs']} epochs")
            continue
        if member["backbone"] == "embeddings":
            say(f"{number}. {name}: a head on the embeddings, up to {member['epochs']} epochs")
            continue
        size = f"{member['size']} pixels" if member["size"] else "its own size"
        kind = "frozen" if member["frozen"] else "fine-tuned"
        if member["top_blocks"]:
            kind += f" in its top {member['top_blocks']} blocks"
        text = f"{number}. {name}: {member['backbone']}, {size}, {kind}, up to {member['epochs']} epochs"
        if memory := planned.memory.get(name):
            text += f"; about {in_gib(memory.needs)}"
            if memory.takes < memory.needs:
                text += f", or here {in_gib(memory.takes)}, with {memory.saving}"
        say(text)


def show(table: tables.Table) -> None:
    for block in table.typed(out.width):
        print_table(block.header, ([str(cell) for cell in row] for row in block.rows))


def _say_too_small(scores: Scores) -> None:
    if any(each.too_small for levels in scores.subgroups.values() for each in levels.values()):
        say(too_small_sentence(scores.unit))
