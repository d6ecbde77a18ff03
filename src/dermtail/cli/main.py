"""The ``dermtail`` program."""

import atexit
import gc
import io
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from dermtail.allocator import keep_freed_memory
from dermtail.cli.adapt import adapt
from dermtail.cli.audit import audit
from dermtail.cli.cache import cache
from dermtail.cli.choose import choose
from dermtail.cli.console import NoteHandler, complain, say
from dermtail.cli.costs import costs
from dermtail.cli.demo import demo
from dermtail.cli.doctor import doctor
from dermtail.cli.download import download
from dermtail.cli.embed import embed
from dermtail.cli.export import export
from dermtail.cli.fuse import fuse
from dermtail.cli.models import models
from dermtail.cli.predict import predict
from dermtail.cli.scoring import compare, evaluate
from dermtail.cli.serve import serve
from dermtail.cli.split import split
from dermtail.cli.study import study
from dermtail.cli.synthesize import synthesize
from dermtail.cli.train import train
from dermtail.cli.upgrade import upgrade
from dermtail.errors import DermtailError
from dermtail.notes import log

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (
    models,
    demo,
    synthesize,
    download,
    audit,
    split,
    train,
    fuse,
    choose,
    adapt,
    predict,
    embed,
    evaluate,
    compare,
    serve,
    export,
    upgrade,
    costs,
    cache,
    doctor,
):
    app.command()(command)
app.add_typer(study, name="study")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"dermtail {version('dermtail')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Long-tailed, cost-aware skin-lesion classification. For research; not a medical device."""


@contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """Slurm and Docker end a job with it. Python's default would run no cleanup, as it does after Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A class's name may not fit the terminal's encoding.
    warnings.filterwarnings("ignore", "Image size .* decompression bomb")  # dermtail has a limit of its own.
    keep_freed_memory()
    atexit.register(gc.freeze)  # Or Python, as it exits, searches all that torch has imported for garbage.
    handler, level = NoteHandler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with _cleaning_up_on_sigterm():
            app(arguments, prog_name="dermtail")
    except DermtailError as error:
        complain("Error: ", "bold red", str(error))
        sys.exit(2)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
