"""The command line in a process that suffers FATE at its MOMENT-th moment. conftest.py supplies the capitals.

A moment is the instant before any change to a file under FOLDER, or the end of every fourth step of an optimiser.
"""

# ruff: noqa: F821

import contextlib
import gc
import io
import itertools
import os
import resource
import signal
import sys

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from dermtail.cli.main import main
from dermtail.pipeline import pool

gc.freeze()  # A collection would copy every page that this process shares with the one that forked it.
moments, steps = itertools.count(1), itertools.count(1)


def pass_moment():
    if next(moments) != MOMENT:
        return
    if FATE == "full disk":
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))
    elif FATE == "pause":
        PIPE.send("paused")
        PIPE.recv()
    else:
        os.kill(os.getpid(), signal.Signals[FATE])


def on_event(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (writes or event in ("os.rename", "os.remove", "os.rmdir")) and str(FOLDER) in str(arguments[0]):
        pass_moment()


os.environ["DERMTAIL_CACHE"] = str(FOLDER / "cache")
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs inherit a deaf ear.
torch.set_num_threads(1)
pool.write_report = lambda *_: None
register_optimizer_step_post_hook(lambda *_: next(steps) % 4 or pass_moment())
if FATE != "pause":  # A run pauses only while it trains, and so holds its folder.
    sys.addaudithook(on_event)
with contextlib.redirect_stderr(said := io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
    try:
        main(ARGUMENTS)
    finally:
        PIPE.send(said.getvalue())
