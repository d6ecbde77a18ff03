"""Kill a small run at a random point, damage one of its files, and give the same commands again.

The run trains a frozen and a fine-tuned member on synthetic lesions, in two folds, and then predicts. A point is right
if the result is the unbroken run's, bit for bit, or if a message names the damaged file. It needs Linux.
"""

import contextlib
import io
import itertools
import os
import signal
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import timm  # noqa: F401 (each forked process then has it)
import torch
import torch._dynamo

import dermtail
from benchmarks.runner import command_line, records
from dermtail.data.synthetic import write_synthetic

QUICK = {"points": 1, "lesions": 12}
RECIPE = """
backbone = "test_resnet"
weights = "random"
size = 16
epochs = 2
batch_size = 32
folds = 2
split_shares = [1, 0, 0]
rule = "average"
members = [{ frozen = true, hidden = 8 }, { method = "cross-entropy" }]
"""
DAMAGES = {
    "half zeroed": lambda content, at: content[: len(content) // 2].ljust(len(content), b"\0"),
    "a block zeroed": lambda content, at: (content[:at] + bytes(512) + content[at + 512 :])[: len(content)],
    "a bit flipped": lambda content, at: content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :],
    "cut short": lambda content, at: content[:at],
}


def forked(arguments, folder, killed_at=0):
    """The command's status and messages, and how many changes to files it began."""
    said = folder.with_suffix(".said")
    said.write_text("0")
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        changes, _, text = said.read_text().partition(" ")
        return status, text, int(changes)
    torch.set_num_threads(1)  # torch renews its thread pool at the first use after a fork, which threads would race to.
    changes, status, text = itertools.count(1), 1, io.StringIO()

    def watch(event, given):
        writes = event == "open" and given[2] & (os.O_WRONLY | os.O_RDWR)
        if (
            (writes or event in ("os.rename", "os.remove"))
            and f"{folder}/" in str(given[0])
            and next(changes) == killed_at
        ):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    os.environ["DERMTAIL_CACHE"] = str(folder / "cache")
    try:
        with contextlib.redirect_stderr(text):
            command_line(*arguments)
        status = 0
    except SystemExit as stop:
        status = stop.code
    except BaseException:
        text.write(traceback.format_exc())
    said.write_text(f"{next(changes)} {text.getvalue()}")
    os._exit(status)


def commands(data, folder):
    train = ["train", data / "images", "--labels", data / "labels.csv", "--recipe", data / "recipe.toml"]
    images = sorted((data / "images").iterdir())[:8]
    return [*train, "--out", folder / "model"], ["predict", folder / "model", *images, "--out", folder / "preds.csv"]


def result(folder):
    return [file.read_bytes() for file in (folder / "preds.csv", records(folder / "model") / "val.csv")]


def point(data, folder, rng, changes, expected):
    """About a fifth of the runs get to their end, so that finished models are damaged too."""
    train, predict = commands(data, folder)
    status = forked(train, folder, killed_at=int(rng.integers(3, 1.25 * changes)))[0]
    searched = folder / "model" if status == 0 else folder
    files = sorted(file for file in searched.rglob("*") if file.is_file() and file.stat().st_size)
    damaged, kind = rng.choice(files), rng.choice(list(DAMAGES))
    damaged.write_bytes(DAMAGES[kind](content := damaged.read_bytes(), int(rng.integers(len(content)))))
    heard = ""
    for command in [predict] if (folder / "model").exists() else [train, predict]:
        status, said, _ = forked(command, folder)
        heard += said
        if status:
            break
    is_named = damaged.name in heard or ("damaged" in heard and damaged.parent.name in heard)
    if status == 0 and result(folder) == expected:
        return "the same result, with the damage named" if is_named and "damaged" in heard else "the same result"
    if status == 2 and damaged.name in said:
        return "refused, with the file named"
    print(f"WRONG: {damaged.relative_to(folder)}, {kind}, status {status}: {said[-400:]}", flush=True)
    return "WRONG"


def main(run, points=200, lesions=60):
    _ = dermtail.train, dermtail.predict  # They are imported once, before the forks.
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        write_synthetic(data := Path(scratch, "data"), lesions, size=16)
        (data / "recipe.toml").write_text(RECIPE)
        whole = Path(scratch, "whole")
        ends = [forked(command, whole) for command in commands(data, whole)]
        if failed := [text for status, text, _ in ends if status]:
            sys.exit(f"The unbroken run failed: {failed[0]}")
        n_changes = ends[0][2]
        unbroken, outcomes = result(whole), Counter()
        for number in range(points):
            with tempfile.TemporaryDirectory(dir=scratch) as own:
                outcomes[point(data, Path(own), np.random.default_rng(number), n_changes, unbroken)] += 1
    print(*(f"{count} {outcome}" for outcome, count in outcomes.most_common()), sep="\n")
    return "WRONG" in outcomes
