"""The end of ``train`` and of ``fuse``: fit the fusion, score it honestly, and make the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.seen import Seen
from dermtail.data.tables.table import read_table
from dermtail.errors import listing
from dermtail.evaluation.cases import Cases, make_cases
from dermtail.evaluation.input_scores import InputScores
from dermtail.evaluation.plain import plain, side_by_side
from dermtail.evaluation.scores import Scores, compare, score
from dermtail.evaluation.source_scores import SourceScores, score_sources
from dermtail.evaluation.suspects import Suspects, rank_suspects
from dermtail.fusion.conformal import CalibrationSet
from dermtail.fusion.costs import MACRO_F1, Costs, error_costs
from dermtail.fusion.decision import DecisionRule
from dermtail.fusion.macro_f1 import macro_f1_costs
from dermtail.fusion.pattern_fits import PatternFit, cross_predict, fit_patterns
from dermtail.fusion.patterns import choose_patterns, fuse_by_pattern
from dermtail.fusion.rules import RULES, Rule, cross_fit
from dermtail.model.calibration import calibrations_of
from dermtail.model.layout import REPORT, SUSPECTS, TEST, VAL, pattern_table, records_of
from dermtail.model.manifest import Manifest
from dermtail.model.policy import Policy, under
from dermtail.pipeline.pool import Content, Pool, member_tables
from dermtail.predictions.stack import Stack
from dermtail.predictions.table import SET_SEPARATOR, Predictions
from dermtail.progress import Progress
from dermtail.report import notebook
from dermtail.report.content import Fused, Part, Report


@dataclass(frozen=True)
class Result:
    """What `train` or `fuse` made.

    Attributes:
        model: The model folder.
        val: The scores of the validation rows.
        test: The scores of the test set, if there is one.
        rule: The fusion rule.
        pooling: The way of ensembling the members that won.
        reason: A sentence on why it won.
        weights: Each member's share, in the fullest fusion that has it.
        inputs: For a model of several inputs, the scores of `val` and `test` without each of them.
        sources: For a model of several sources, the scores of each source.
    """

    model: Path
    val: Scores
    test: Scores | None
    rule: str
    pooling: str
    reason: str
    weights: Mapping[str, float]
    inputs: Mapping[str, Sequence[InputScores]] = field(default_factory=dict)
    sources: Mapping[str, Mapping[str, SourceScores]] = field(default_factory=dict)

    @property
    def report(self) -> Path:
        """The HTML report that may be shared. The one in `records` also shows the mistakes and their pictures."""
        return self.model / REPORT

    @property
    def records(self) -> Path:
        """The folder beside the model that holds each case's id, label and predictions. It is not for sharing."""
        return records_of(self.model)

    def to_frame(self) -> pd.DataFrame:
        """Give the figures of `val` and `test` side by side, each with its `value`, `low` and `high`."""
        return side_by_side({"val": self.val, "test": self.test})

    def __repr__(self) -> str:
        return f"<Result: {self.model}, {'test' if self.test else 'val'} {self.test or self.val!r}>"

    def _repr_html_(self) -> str:
        tables = notebook.of_scores({"Validation": self.val, "Test": self.test})
        return notebook.html(*tables, self.reason, f"The report is {self.records / REPORT}")

    @property
    def suspects(self) -> pd.DataFrame:
        """The records' ``suspects.csv``: the validation cases whose labels are likeliest wrong, in that order."""
        cells = read_table(self.records / SUSPECTS, may_be_empty=True).cells.reset_index(drop=True)
        return cells.astype(dict.fromkeys(cells.columns[3:], float))

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        test = self.test.to_dict() if self.test else None
        inputs = {part: list(map(plain, each)) for part, each in self.inputs.items()}
        sources = {part: {name: own.to_dict() for name, own in each.items()} for part, each in self.sources.items()}
        scores = {"val": self.val.to_dict(), "test": test, "inputs": inputs, "sources": sources}
        return vars(self) | {"model": str(self.model), "records": str(self.records)} | scores


@dataclass(frozen=True)
class ScoringOptions:
    """``counts`` sets the tiers. The title and the methods tell the report's reader what the scored rows are.

    ``lacks`` has what each case came without, for a model of several inputs. Unless ``by_source``, the calibration
    takes several sources as one data set.
    """

    costs: Costs
    rule: Rule
    counts: Ints
    malignant: Sequence[str]
    title: str
    method: str
    test_method: str
    lacks: Mapping[str, tuple[str, ...]] | None = None
    test_title: str = "Test set"
    by_source: bool = True
    policy: Policy = field(default_factory=Policy)


@dataclass(frozen=True)
class ScoredFusion:
    """The ``rule`` has the costs, as asked for or tuned, and the ``policy`` as fitted. ``tables`` are records."""

    fits: Sequence[PatternFit]
    held_out: Stack
    tested: Stack | None
    rule: DecisionRule
    policy: Policy
    fused: Fused
    val: Part
    test: Part | None
    suspects: Suspects
    tables: Mapping[Path, Predictions]
    inputs: Mapping[str, Sequence[InputScores]] = field(default_factory=dict)
    sources: Mapping[str, Mapping[str, SourceScores]] = field(default_factory=dict)

    @property
    def parts(self) -> list[Part]:
        return [self.test, self.val] if self.test else [self.val]

    def with_sources(self, counts: Mapping[str, Mapping[str, int]], malignant: Sequence[str]) -> "ScoredFusion":
        """``counts`` has the classes of each source that made the model, if it has sources."""
        if not counts:
            return self
        mix, parts = self.rule.mix, {"val": self.val, "test": self.test}
        sources = {name: score_sources(part.cases, mix, counts, malignant) for name, part in parts.items() if part}
        return replace(self, sources=sources)

    def pool(self, title: str, seen: Seen, networks: Mapping[Path, Content], **fields: Any) -> Pool:
        """``fields`` has the rest of the manifest."""
        manifest = Manifest(
            classes=self.held_out.labels.classes,
            fusion=self.fused.fusion,
            patterns=tuple(fit.pattern for fit in self.fits) if len(fields["cases"].inputs) > 1 else (),
            costs=self.rule.costs,
            referral=self.rule.referral,
            floors=dict(self.policy.floors),
            **fields,
        )
        split = seen.split_of_cases(np.arange(len(seen.folds)))
        report = Report(title, self.parts, notes.current(), {}, self.fused, split=split, schema=manifest.cases)
        report = replace(report, inputs=self.inputs, sources=self.sources, suspects=self.suspects)
        calibrations = calibrations_of(self.held_out.labels, {k: each for k, each in self.tables.items() if k != TEST})
        records = {**self.tables, SUSPECTS: self.suspects, **member_tables(manifest, self.held_out, self.tested)}
        return Pool(manifest, networks, seen, calibrations, records, report)

    def result(self, model: Path) -> Result:
        fusion, test = self.fused.fusion, self.test.scores if self.test else None
        weights = dict.fromkeys(self.held_out.members, 0.0)
        for fit in reversed(self.fits):
            for at, share in zip(fit.pattern.members, fit.pattern.fusion.pooling.shares, strict=True):
                weights[self.held_out.members[at]] = share
        return Result(
            model,
            self.val.scores,
            test,
            fusion.rule,
            fusion.winner,
            fusion.reason(),
            weights,
            self.inputs,
            self.sources,
        )


def fuse_and_score(held_out: Stack, test: Stack | None, options: ScoringOptions, progress: Progress) -> ScoredFusion:
    """The fusion is fitted on the validation rows alone, before the test set is looked at."""
    tables, costs = {}, options.costs.with_cancers(options.malignant, options.rule == "auto")
    fits = fit_patterns(held_out, costs, options.rule, progress, options.by_source)
    patterns = [fit.pattern for fit in fits]
    if costs.name == MACRO_F1:
        mix = patterns[0].fusion.decision_rule(costs).mix
        assert mix is not None
        costs = macro_f1_costs(costs.classes, cross_predict(fits, held_out, costs).probabilities, mix)
        costs = costs.with_cancers(options.malignant)

    def scored(title: str, method: str, stack: Stack, table: Predictions, file: Path) -> Part:
        table = replace(table, per=stack.labels.per)
        if options.lacks is not None:
            table = replace(table, lacks=tuple(SET_SEPARATOR.join(options.lacks[case]) for case in table.ids))
        tables[file] = table
        cases = replace(make_cases(stack.labels, table, costs), threshold_set_here=file == VAL)
        return Part(title, method, cases, score(cases, options.counts, options.malignant))

    crossed = cross_predict(fits, held_out, costs)
    validation = CalibrationSet(held_out.labels, crossed.probabilities)
    rule = options.policy.fitted(patterns[0].fusion.decision_rule(costs), validation)
    val = scored(options.title, options.method, held_out, under(rule, crossed), VAL)
    suspects = rank_suspects(held_out.labels, val.cases.predictions.probabilities)
    if len(held_out.present()) > 1:
        for number, fit in enumerate(fits):
            tables[pattern_table(number)] = replace(fit.crossed(held_out, costs), per=held_out.labels.per)
    if len(patterns[0].members) < len(held_out.members):
        notes.remark(
            f"No fusion has every input. The members and rules shown are those for {listing(patterns[0].inputs)}.",
            public=True,
        )
    fused = _beside_the_others(fits[0], held_out, costs)
    tested = None
    if test is not None:
        probabilities = fuse_by_pattern(patterns, choose_patterns(patterns, test.present()), test.folds)
        table = rule.tabulate(test.labels.ids, probabilities)
        tested = scored(options.test_title, options.test_method, test, table, TEST)
    return ScoredFusion(fits, held_out, test, rule, options.policy, fused, val, tested, suspects, tables)


def _beside_the_others(fit: PatternFit, everything: Stack, costs: Costs) -> Fused:
    """The fusion for the fullest pattern, its members and the other rules, on the validation rows that have it."""
    held_out, fusion = everything.take(fit.rows).of_members(fit.pattern.members), fit.pattern.fusion
    labels = held_out.labels
    # Members and the paper's rules name a class. Where the costs are for actions, they take that class's best action.
    naming = error_costs(costs.classes, balanced=True) if costs.has_actions or costs.name == MACRO_F1 else costs

    def as_cases(predictions: Predictions) -> Cases:
        if costs.has_actions and not predictions.diagnoses:
            best, calls = costs.best_choices(), predictions.calls()
            diagnoses = tuple(costs.classes[at] for at in calls)
            predictions = replace(predictions, decisions=tuple(best[at] for at in calls), diagnoses=diagnoses)
        return make_cases(labels, predictions, costs)

    rules: dict[str, Cases] = {}
    for rule in RULES:
        if rule == fusion.rule:
            rules[rule] = as_cases(fit.crossed(everything, costs))
        elif rule != "cs-af" or costs.suits_cs_af:
            arguments = (labels.ids, held_out.probabilities, labels.targets, labels.groups)
            rules[rule] = as_cases(cross_fit(*arguments, costs if rule == "auto" else naming, rule))
    members = {name: as_cases(held_out.table(at)) for at, name in enumerate(held_out.members)}
    return Fused(fusion, compare(members), compare(rules))
