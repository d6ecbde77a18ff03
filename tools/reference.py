"""The tables of the manual's reference pages, made from the code whenever the site is built."""

import ast
import inspect
import json
import typing
from itertools import pairwise

from typer.main import get_command

import dermtail
import dermtail.fusion
import dermtail.losses
from dermtail.cli.main import app
from dermtail.data.labels.options import ReadingOptions
from dermtail.evaluation.intervals import Estimate
from dermtail.evaluation.triage import Triage
from dermtail.predictions.table import Referral
from dermtail.progress import EpochScores, Step
from dermtail.studies.long_tail import StudyOptions
from dermtail.training.settings import MemberSettings, RunSettings

# Types that users meet, though no public function returns them.
OTHER_TYPES = (Estimate, Triage, Referral, ReadingOptions, StudyOptions, Step, EpochScores)

# Methods that only the package itself has a use for.
INTERNAL = {
    "Audit": {"summary"},
    "Model": {"predictor"},
    "Plan": {"held_by", "source_counts"},
    "Predictions": {"mapped", "without_unused"},
    "Split": {"barely_tested", "counts", "crossing", "folds", "rows", "table", "take"},
    "Loss": {"log_p", "of_log_p", "reduced", "shifted", "weighted"},
}

# The first key of each group of a member's keys.
KEY_GROUPS = {
    "input": "A member's network",
    "distribution": "Its data and augmentation",
    "method": "Its method and stages",
    "optimizer": "Its optimiser",
}


class UndocumentedError(Exception):
    pass


def commands():
    found = dict(_leaves(get_command(app), "dermtail"))
    lines = [
        _table(
            ["Command", "What it does"],
            [[f"[`{name}`](#{name.replace(' ', '-')})", each.help] for name, each in found.items()],
        ),
    ]
    shared = {}
    for name, command in found.items():
        own = [each for each in command.params if not getattr(each, "rich_help_panel", None)]
        reading = [each for each in command.params if each not in own]
        shared |= {each.opts[0]: each for each in reading}
        usage = " ".join([name, *(_usage(each) for each in own if each.required or _is_argument(each))])
        lines += [f"## {name}", command.help, f"```\n{usage} [OPTIONS]\n```", _options(own)]
        if reading:
            flags = ", ".join(f"`{each.opts[0]}`" for each in reading)
            lines.append(f"It also takes these [options for reading tables](#reading-the-tables): {flags}.")
    return [*lines, "## Reading the tables", _options(shared.values())]


def _leaves(command, name):
    if not hasattr(command, "commands"):
        yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from _leaves(inner, f"{name} {word}")


def _is_argument(parameter):
    return parameter.param_type_name == "argument"


def _usage(parameter):
    if _is_argument(parameter):
        text = parameter.name.upper() + ("..." if parameter.nargs == -1 else "")
        return text if parameter.required else f"[{text}]"
    if parameter.is_flag:
        return parameter.opts[0]
    return f"{parameter.opts[0]} {parameter.metavar or 'N'}"


def _options(parameters):
    rows = []
    for each in parameters:
        if not each.help:
            raise UndocumentedError(f"The option {each.opts[0]} has no help.")
        default = "" if each.default is None or each.default is False else f"`{each.default}`"
        variable = f" It can also be set by `{each.envvar}`." if each.envvar else ""
        rows.append([f"`{_usage(each)}`", "required" if each.required else default, each.help + variable])
    return _table(["Argument or option", "Default", "Meaning"], rows)


def recipe_keys():
    lines, groups = [], {}
    for settings, title in ((RunSettings, "The whole run"), (MemberSettings, None)):
        meanings = _field_docstrings(settings)
        for name, field in settings.model_fields.items():
            if name not in meanings:
                raise UndocumentedError(f"The recipe key {name} has no docstring.")
            title = KEY_GROUPS.get(name, title)
            groups.setdefault(title, []).append([f"`{name}`", _default(field), meanings[name]])
    for title, rows in groups.items():
        lines += [f"## {title}", _table(["Key", "Default", "Meaning"], rows)]
    return lines


def _default(field):
    if field.is_required():
        return "required"
    return "" if field.default in (None, "", ()) else f"`{json.dumps(field.default)}`"


def _field_docstrings(settings):
    (definition,) = ast.parse(inspect.getsource(settings)).body
    return {
        field.target.id: following.value.value
        for field, following in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def python():
    """One instruction to mkdocstrings for each public function and class."""
    sections = {title: [] for title in ("Functions", "Classes and results", "Fusion estimators", "Losses")}
    for name, thing in public_names().items():
        title = "Classes and results" if inspect.isclass(thing) else "Functions"
        title = {"dermtail.fusion": "Fusion estimators", "dermtail.losses": "Losses"}.get(
            name.rpartition(".")[0], title
        )
        options = {"heading": name, "toc_label": name, "members": list(public_members(thing)) or False}
        sections[title].append(f"::: {thing.__module__}.{thing.__name__}\n    options: {json.dumps(options)}")
    return [line for title, entries in sections.items() for line in (f"## {title}", *entries)]


def public_names():
    """What the packages export, and the types of their results."""
    modules = (dermtail, dermtail.fusion, dermtail.losses)
    names = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}
    returned = [inspect.signature(each).return_annotation for each in names.values() if not inspect.isclass(each)]
    kinds = [*(kind for each in returned for kind in _own_types(each)), *OTHER_TYPES]
    return names | {kind.__name__: kind for kind in kinds if kind not in names.values()}


def public_members(kind):
    """A class's methods and properties, with those that it inherits from dermtail's own classes."""
    hidden = INTERNAL.get("Loss" if kind.__name__.endswith("Loss") else kind.__name__, ())
    bases = [each for each in getattr(kind, "__mro__", ()) if each.__module__.startswith("dermtail")]
    members = {name: getattr(each, "__func__", each) for base in bases[::-1] for name, each in vars(base).items()}
    return {
        name: each
        for name, each in members.items()
        if (isinstance(each, property) or inspect.isfunction(each)) and name[0] != "_" and name not in hidden
    }


def _own_types(annotation):
    if inspect.isclass(annotation) and annotation.__module__.startswith("dermtail"):
        return [annotation]
    return [each for argument in typing.get_args(annotation) for each in _own_types(argument)]


def _table(header, rows):
    def line(cells):
        return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


PAGES = {"reference/commands.md": commands, "reference/recipe-keys.md": recipe_keys, "reference/python.md": python}
