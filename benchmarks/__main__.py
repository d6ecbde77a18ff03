"""Run one benchmark. Each has its own --help."""

import argparse
import inspect
import os
import re
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.runner import Run
from dermtail.allocator import keep_freed_memory

ROOT = Path(__file__).parent


def names():
    """A benchmark is a module with ``main(run, ...)``, whose other parameters are its options."""
    files = (file for file in ROOT.glob("*/*.py") if re.search(r"^def main\(\s*run\b", file.read_text("utf-8"), re.M))
    return sorted(f"{file.parent.name}/{file.stem}" for file in files)


def main(arguments):
    chooser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    chooser.add_argument("name", choices=names(), metavar="NAME", help=", ".join(names()))
    name = chooser.parse_args(arguments[:1]).name
    module = import_module(f"benchmarks.{name.replace('/', '.')}")
    parser = argparse.ArgumentParser(
        f"{chooser.prog} {name}", description=module.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, default=os.environ.get("DERMTAIL_DATA"), help="default: $DERMTAIL_DATA")
    parser.add_argument("--work", type=Path, default=Path("benchmark-work"), help="where models and results are kept")
    parser.add_argument("--quick", action="store_true", help="only try the script, on tiny synthetic data")
    for option in list(inspect.signature(module.main).parameters.values())[1:]:
        how = {"type": type(default := option.default)}
        if isinstance(default, bool):
            how = {"action": "store_true"}
        elif isinstance(default, tuple):
            how = {"nargs": "+", "type": type(default[0]) if default else str}
        parser.add_argument(f"--{option.name}", default=default, help=f"default: {default}" if default else None, **how)
    if "--quick" in arguments:
        parser.set_defaults(**getattr(module, "QUICK", {}))
    options = vars(parser.parse_args(arguments[1:]))
    run = Run(name, options.pop("data"), options.pop("work"), options.pop("quick"))
    if run.quick:
        print("Quick mode: the data are synthetic and the networks tiny, so no figure means anything.")
    return module.main(run, **options)


if __name__ == "__main__":
    keep_freed_memory()
    sys.exit(main(sys.argv[1:]))
