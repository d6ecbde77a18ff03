from typing import Annotated

from typer import Option

from dermtail.cli import options
from dermtail.cli.console import print_json, say
from dermtail.files import in_units


def cache(
    clear: Annotated[bool, Option("--clear", help="Empty it. Later runs compute what they need again.")] = False,
    json: options.Json = False,
) -> None:
    """Show where prepared images and features are kept, and how much space they take."""
    from dermtail.pipeline.cache import cache

    use = cache(clear=clear)
    if json:
        print_json({"folder": str(use.folder), "sizes": use.sizes})
        return
    say(str(use.folder))
    for kind, size in use.sizes.items():
        say(f"  {kind}: {in_units(size)}")
    say(f"{'Cleared' if clear else 'In all'}: {in_units(sum(use.sizes.values()))}. DERMTAIL_CACHE moves the cache.")
