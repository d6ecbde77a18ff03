from dataclasses import asdict

from dermtail.cli import options
from dermtail.cli.console import print_json, say
from dermtail.files import in_units


def models(json: options.Json = False) -> None:
    """List the ready-made models. Their names work wherever a model folder does."""
    from dermtail.pipeline.models import models

    if json:
        print_json({each.name: asdict(each) for each in models()})
        return
    for each in models():
        say(f"{each.name}: {each.inputs}")
        sizes = f"{in_units(each.size)}, and {in_units(each.download)} to download on first use"
        for line in (f"Classes: {', '.join(each.classes)}.", f"Size: {sizes}. Licence: {each.licence}.", *each.scores):
            say(f"  {line}")
        say(f"  Card: {each.card}")
