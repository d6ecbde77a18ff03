"""Write the manual's reference from the code: `make docs`.

The pages are plain Markdown and are committed, so that they can be read without building the site.
"""

import ast
import inspect
import json
from itertools import pairwise
from pathlib import Path

import python_reference
from typer.main import get_command

from dermtail.cli.main import app
from dermtail.training.settings import MemberSettings, RunSettings

FOLDER = Path(__file__).parent.parent / "docs/reference"
NOTICE = "<!-- Written by tools/reference.py from the code. Change the code, and run `make docs`. -->"

# The first key of each group of a member's keys.
KEY_GROUPS = {
    "input": "A member's network",
    "distribution": "Its data and augmentation",
    "method": "Its method and stages",
    "optimizer": "Its optimiser",
}


def commands():
    found = dict(_leaves(get_command(app), "dermtail"))
    lines = [
        "# Commands",
        "`dermtail COMMAND --help` prints the same. [Outputs](outputs.md) describes what the commands write, and their "
        "exit statuses. `dermtail --version` prints the version.",
        python_reference.table(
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
            raise python_reference.UndocumentedError(f"The option {each.opts[0]} has no help.")
        default = "" if each.default is None or each.default is False else f"`{each.default}`"
        variable = f" It can also be set by `{each.envvar}`." if each.envvar else ""
        rows.append([f"`{_usage(each)}`", "required" if each.required else default, each.help + variable])
    return python_reference.table(["Argument or option", "Default", "Meaning"], rows)


def recipe_keys():
    lines = [
        "# Recipe keys",
        "Set a key with `--set KEY=VALUE`, with `settings` in Python, or in a TOML file. "
        "[Training a model](../guides/training.md) explains how. These defaults hold where the recipe is silent.",
    ]
    groups = {}
    for settings, title in ((RunSettings, "The whole run"), (MemberSettings, None)):
        meanings = _field_docstrings(settings)
        for name, field in settings.model_fields.items():
            if name not in meanings:
                raise python_reference.UndocumentedError(f"The recipe key {name} has no docstring.")
            title = KEY_GROUPS.get(name, title)
            groups.setdefault(title, []).append([f"`{name}`", _default(field), meanings[name]])
    for title, rows in groups.items():
        lines += [f"## {title}", python_reference.table(["Key", "Default", "Meaning"], rows)]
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


def pages():
    """Each page's text, by its file."""
    parts = {"commands.md": commands(), "recipe-keys.md": recipe_keys(), "python.md": python_reference.page()}
    return {FOLDER / name: "\n\n".join([NOTICE, *lines]) + "\n" for name, lines in parts.items()}


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
