"""The reference of the Python interface, from its docstrings. One that leaves something out is an error."""

import dataclasses
import inspect
import typing

import griffe

import dermtail
import dermtail.fusion
import dermtail.losses
from dermtail.data.labels.options import ReadingOptions
from dermtail.evaluation.intervals import Estimate
from dermtail.progress import EpochScores, Step
from dermtail.studies.long_tail import StudyOptions

MODULES = {"dermtail": dermtail, "dermtail.fusion": dermtail.fusion, "dermtail.losses": dermtail.losses}
OTHER_TYPES = (Estimate, ReadingOptions, StudyOptions, Step, EpochScores)

# Methods that only the package itself has a use for.
INTERNAL = {
    "Audit": {"summary"},
    "Model": {"predictor"},
    "Plan": {"held_by", "source_counts"},
    "Predictions": {"mapped", "without_unused"},
    "Split": {"barely_tested", "counts", "crossing", "folds", "rows", "table", "take"},
    "Loss": {"log_p", "of_log_p", "reduced", "shifted", "weighted"},
}


class UndocumentedError(Exception):
    pass


def public_names():
    return {f"{prefix}.{name}": getattr(each, name) for prefix, each in MODULES.items() for name in each.__all__}


def page():
    names = public_names()
    functions = {name: each for name, each in names.items() if not inspect.isclass(each)}
    classes = {name: each for name, each in names.items() if name.count(".") == 1 and name not in functions}
    results = [kind for each in functions.values() for kind in _own_types(inspect.signature(each).return_annotation)]
    classes |= {kind.__name__: kind for kind in (*results, *OTHER_TYPES) if kind not in names.values()}
    links = {kind: f"[`{kind.__name__}`](#{_anchor(name)})" for name, kind in classes.items()}
    lines = [
        "# Python",
        "Each command is also a function here. A path may be a string or a `Path`, and a table may be a path or "
        "a data frame. [Using Python](../guides/python.md) is the guide.",
        "The examples expect `import dermtail`. They read the folders `images`, `new-images` and `local-images`, "
        "with the tables `labels.csv`, `new-labels.csv` and `local.csv`. Later ones use what those of `train`, "
        "`predict` and `adapt` write.",
        table(
            ["Function", "What it does"],
            [[f"[`{name}`](#{_anchor(name)})", _summary(each)] for name, each in functions.items()],
        ),
        "## Functions",
    ]
    for name, function in functions.items():
        lines += [f"### {name}", *_described(name, function, links)]
    lines += ["## Classes and results"]
    for name, kind in classes.items():
        lines += _class(name, kind, links, _methods(kind))
    for module, title in (("dermtail.fusion", "Fusion estimators"), ("dermtail.losses", "Losses")):
        own = {name: each for name, each in names.items() if name.startswith(f"{module}.")}
        methods = [item for kind in own.values() for item in _methods(kind).items()]
        shared = {name: each for name, each in methods if methods.count((name, each)) > 1}
        lines += [f"## {title}", _summary(MODULES[module]), f"### What the {title.lower()} share"]
        for name, method in shared.items():
            lines += [f"#### {name}", *_described(name, method, links)]
        for name, kind in own.items():
            lines += _class(name, kind, links, {k: v for k, v in _methods(kind).items() if v not in shared.values()})
    return lines


def table(header, rows):
    def line(cells):
        return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def example(thing):
    """The code of a docstring's example, if it has one."""
    block = _sections(thing).get("admonition")
    return block and block.contents.removeprefix("```python\n").removesuffix("```")


def _class(name, kind, links, methods):
    lines = [f"### {name}", *_described(name, kind, links)]
    for method_name, method in methods.items():
        title = f"{kind.__name__}.{method_name}"
        if isinstance(method, property) or list(inspect.signature(method).parameters) == ["self"]:
            called = "" if isinstance(method, property) else "()"
            lines.append(f"**`{title}{called}`** {_summary(method, title)}")
        else:
            lines += [f"#### {title}", *_described(title, method, links)]
    return lines


def _methods(kind):
    hidden = INTERNAL.get("Loss" if kind.__name__.endswith("Loss") else kind.__name__, ())
    found = {}
    for base in reversed([each for each in kind.__mro__ if each.__module__.startswith("dermtail")]):
        for name, member in vars(base).items():
            member = getattr(member, "__func__", member)
            ours = isinstance(member, property) or inspect.isfunction(member)
            if ours and not name.startswith("_") and name not in hidden:
                found[name] = member
    return found


def _described(name, thing, links):
    sections, lines = _sections(thing), []
    _summary(thing, name)
    if dataclasses.is_dataclass(thing) or typing.is_typeddict(thing):
        expected = typing.get_type_hints(thing).keys()
        if thing is StudyOptions:
            expected -= typing.get_type_hints(ReadingOptions).keys()
        meanings = _meanings(name, sections.get("attributes", ()), expected)
        rows = [[f"`{key}`", text] for key, text in meanings.items()]
        lines += [sections["text"], table(["Name", "Meaning"], rows)]
    elif thing is dermtail.DermtailError:
        lines.append(sections["text"])
    else:
        lines += _callable(name, thing, sections, links)
    lines += [f"**Raises** `{each.annotation}`. {each.description}" for each in sections.get("raises", ())]
    if code := example(thing):
        lines.append(f"```python\n{code}```")
    return [line.replace("``", "`") if "```" not in line else line for line in lines]


def _callable(name, thing, sections, links):
    signature = inspect.signature(thing)
    parameters = {
        ("**" if each.kind is each.VAR_KEYWORD else "") + key: each
        for key, each in signature.parameters.items()
        if key != "self"
    }
    meanings = _meanings(name, sections.get("parameters", ()), parameters.keys())
    positional = [
        str(each.replace(annotation=each.empty))
        for each in parameters.values()
        if each.kind is each.POSITIONAL_OR_KEYWORD
    ]
    words = positional + (["*", "..."] if len(positional) < len(parameters) else [])
    lines = [f"`{name}({', '.join(words)})`", sections["text"]]
    if parameters:
        rows = [[f"`{key}`", _default(each), _linked(meanings[key], links)] for key, each in parameters.items()]
        lines.append(table(["Parameter", "Default", "Meaning"], rows))
    if not inspect.isclass(thing) and signature.return_annotation is not None:
        word = "Yields" if "yields" in sections else "Returns"
        if word.lower() not in sections:
            raise UndocumentedError(f"{name} doesn't say what it returns.")
        kinds = "".join(f" {links[kind]}." for kind in _own_types(signature.return_annotation) if kind in links)
        lines.append(f"**{word}**{kinds} {sections[word.lower()][0].description}")
    return lines


def _meanings(name, described, expected):
    meanings = {each.name: each.description for each in described}
    if wrong := meanings.keys() ^ expected:
        raise UndocumentedError(f"The docstring of {name} doesn't match its code in: {', '.join(sorted(wrong))}.")
    return meanings


def _sections(thing):
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    parsed = griffe.Docstring(thing.__doc__ or "").parse("google", **options)
    return {section.kind.value: section.value for section in parsed}


def _summary(thing, name=None):
    if not thing.__doc__:
        raise UndocumentedError(f"{name or thing} has no docstring.")
    return " ".join(inspect.cleandoc(thing.__doc__).split("\n\n")[0].split()).replace("``", "`")


def _default(parameter):
    if parameter.kind is parameter.VAR_KEYWORD or inspect.isfunction(parameter.default):
        return ""
    return "required" if parameter.default is parameter.empty else f"`{parameter.default!r}`"


def _linked(text, links):
    for kind, link in links.items():
        text = text.replace(f"`{kind.__name__}`", link)
    return text


def _own_types(annotation):
    if inspect.isclass(annotation) and annotation.__module__.startswith("dermtail"):
        return [annotation]
    return [each for argument in typing.get_args(annotation) for each in _own_types(argument)]


def _anchor(heading):
    return heading.lower().replace(".", "")
