"""A program written against a release keeps working. Each interface-COMMIT.json describes one release.

To describe a new release: python tests/release/test_interface.py > tests/release/interface-COMMIT.json
"""

import dataclasses
import inspect
import json
import sys
import typing
from importlib import import_module
from pathlib import Path

import pytest
from typer.main import get_command

from dermtail.cli.main import app
from dermtail.training.methods import BUILT_IN
from dermtail.training.recipe import recipe_names
from dermtail.training.settings import MemberSettings, RunSettings
from dermtail.web.guard import Access
from dermtail.web.routes import create_app

RELEASES = sorted(Path(__file__).parent.glob("interface-*.json"))
REQUIRED = "required"


def default_of(parameter):
    if parameter.default is inspect.Parameter.empty:
        return REQUIRED
    return "a function" if callable(parameter.default) else repr(parameter.default)


def parameters_of(function):
    """Each parameter's default and, if it can be given by position, its position."""
    found = {}
    for at, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            for options in typing.get_args(parameter.annotation):
                found |= {name: {"default": "optional"} for name in typing.get_type_hints(options)}
        elif parameter.kind is parameter.KEYWORD_ONLY:
            found[parameter.name] = {"default": default_of(parameter)}
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            found[parameter.name] = {"default": default_of(parameter), "position": at}
    return found


def own_classes(annotation):
    if inspect.isclass(annotation) and annotation.__module__.startswith("dermtail"):
        return [annotation]
    return [each for argument in typing.get_args(annotation) for each in own_classes(argument)]


def members_of(kind):
    """The public fields, properties and methods. Scores are followed to their ends, and other fields are not."""
    found = {}
    for base in [each for each in kind.__mro__ if each.__module__.startswith("dermtail")]:
        for name, member in vars(base).items():
            if name.startswith("_") or name in found:
                continue
            found[name] = {"parameters": parameters_of(member)} if inspect.isfunction(member) else {}
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        inner = [each for each in own_classes(field.type) if each.__module__.startswith("dermtail.evaluation")]
        found[field.name] = {name: each for one in inner for name, each in members_of(one).items()}
    return found


def python_names():
    found = {}
    for module in map(import_module, ("dermtail", "dermtail.fusion", "dermtail.losses")):
        for name in module.__all__:
            thing = getattr(module, name)
            entry = found[f"{module.__name__}.{name}"] = {"callable": callable(thing)}
            if inspect.isclass(thing):
                entry["members"] = members_of(thing)
            else:
                results = own_classes(inspect.signature(thing).return_annotation)
                entry["result"] = {key: each for one in results for key, each in members_of(one).items()}
            if name != "DermtailError":
                entry["parameters"] = parameters_of(thing)
    return found


def commands(command, name="dermtail"):
    parameters, position = {}, 0
    for each in command.params:
        entry = {"default": REQUIRED if each.required else str(each.default), "values": each.nargs}
        if each.param_type_name == "argument":
            parameters[f"argument {position}"] = entry
            position += 1
        else:
            entry |= {"flag": each.is_flag, "variable": each.envvar}
            parameters |= dict.fromkeys(each.opts, entry | ({"repeatable": True} if each.multiple else {}))
    found = {name: {"parameters": parameters}}
    for word, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{name} {word}")
    return found


def routes():
    server = create_app(None, None, Access("127.0.0.1"))
    document = server.openapi()
    found = {route.path: {} for route in server.routes}
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            query = {each["name"]: {"default": str(each["schema"]["default"])} for each in route.get("parameters", ())}
            found[path][method] = {"parameters": query, "statuses": {status: {} for status in route["responses"]}}
    for name in ("About", "Case", "Health", "Refusal"):
        fields = document["components"]["schemas"][name]["properties"]
        found[name] = {key: {"type": field.get("type")} for key, field in fields.items()}
    return found


def recipes():
    keys = RunSettings.model_fields | MemberSettings.model_fields
    return {
        "keys": {name: {} for name in keys},
        "names": {name: {} for name in recipe_names()},
        "methods": {name: {} for name in BUILT_IN},
    }


PARTS = {"python": python_names, "commands": lambda: commands(get_command(app)), "routes": routes, "recipes": recipes}


def breaks(then, now, place=""):
    """What a release had and has no longer, or has otherwise; and any new parameter that must be given."""
    if not isinstance(then, dict):
        relaxed = then == REQUIRED or (then, now) == ("", "None")  # An option that becomes repeatable starts as None.
        return [] if then == now or relaxed else [f"{place} was {then} and is {now}"]
    found = []
    for key, value in then.items():
        found += breaks(value, now[key], f"{place}/{key}") if key in now else [f"{place}/{key} is gone"]
    if place.endswith("/parameters"):
        found += [f"{place}/{key} is new" for key in now.keys() - then.keys() if now[key]["default"] == REQUIRED]
    return found


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)
def test_nothing_that_was_released_is_gone_or_changed(release, part):
    assert breaks(json.loads(release.read_text(encoding="utf-8"))[part], PARTS[part]()) == []


def test_each_kind_of_break_is_noticed():
    def then(images, seed=0, *, out=None): ...

    def now(seed, images, extra, *, device="auto"): ...

    assert breaks({"parameters": parameters_of(then)}, {"parameters": parameters_of(now)}) == [
        "/parameters/images/position was 0 and is 1",
        "/parameters/seed/default was 0 and is required",
        "/parameters/seed/position was 1 and is 0",
        "/parameters/out is gone",
        "/parameters/extra is new",
    ]


def test_no_package_hides_a_public_function():
    """Importing ``dermtail.audit`` as a package would take that name from the function."""
    package = import_module("dermtail")
    assert not {each.stem for each in Path(package.__file__).parent.iterdir()} & set(package.__all__)


if __name__ == "__main__":
    lines = [
        f' "{part}": {{\n' + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in describe().items()) + "\n }"
        for part, describe in PARTS.items()
    ]
    sys.stdout.write("{\n" + ",\n".join(lines) + "\n}\n")
