"""What every benchmark gets: the data, the models that several share, and processes of their own to measure."""

import contextlib
import io
import os
import pickle
import queue
import re
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest import mock

import pandas as pd

import dermtail
from benchmarks.stand_ins import CLASSES, write_stand_ins

TINY_BACKBONE = {"backbone": "test_resnet", "weights": "random", "size": 16, "layers": [2, 4], "views": 1}
TINY = TINY_BACKBONE | {"method": "logit-adjustment", "distribution": 1, "epochs": 1, "hidden": 8, "folds": 2}
ONE_VIEW = {
    "backbone": "facebook/dinov2-small",
    "layers": [3, 6, 9, 12],
    "summaries": ["mean", "centre", "spread"],
    "size": 224,
    "colour": "gray-world",
    "views": 1,
}
"""The features of `quick`, without test-time augmentation."""


class Run:
    """In quick mode the data are synthetic, every network is tiny, and no process is started."""

    def __init__(self, name, data, work, quick):
        self.quick, self._data = quick, data
        self.work = work.resolve() / ("quick" if quick else "")
        self.out = self.work / name
        self.out.mkdir(parents=True, exist_ok=True)

    @cached_property
    def data(self):
        if self.quick:
            return write_stand_ins(self.work / "data")
        if self._data is None:
            sys.exit("This benchmark needs real data. Give --data FOLDER, or try it with --quick.")
        return self._data.resolve()

    @property
    def ham(self):
        return self.data / "ham10000"

    @property
    def milk(self):
        return self.data / "milk10k"

    def ham_table(self):
        """HAM10000's ``image``, ``lesion_id``, ``label`` and ``file``, by the published table's rows."""
        table = pd.read_csv(self.ham / "HAM10000_metadata.csv").rename(columns={"image_id": "image", "dx": "label"})
        return with_files(table[["image", "lesion_id", "label"]], self.ham)

    def ham_rows(self, *parts):
        table = self.ham_table()
        return table[table.image.map(pd.read_csv(self.ham / "split.csv", index_col="image").split).isin(parts)]

    def milk_table(self, image_type="dermoscopic"):
        """The same columns for MILK10k's images of one type, in HAM10000's classes."""
        truth = pd.read_csv(self.milk / "MILK10k_Training_GroundTruth.csv", index_col="lesion_id").idxmax(axis=1)
        table = pd.read_csv(self.milk / "MILK10k_Training_Metadata.csv").query("image_type == @image_type")
        table = table.assign(image=table.isic_id, label=table.lesion_id.map(truth).str.lower())
        return with_files(table[table.label.isin(CLASSES)][["image", "lesion_id", "label"]], self.milk)

    def ham_options(self):
        """For ``train``: HAM10000 by image, with its split."""
        return {
            "images": self.ham / "images",
            "labels": self.ham / "HAM10000_metadata.csv",
            "split": self.ham / "split.csv",
        }

    def milk_options(self):
        """For ``train``: MILK10k by lesion, with its modalities and metadata."""
        labels = [self.milk / f"MILK10k_Training_{name}.csv" for name in ("GroundTruth", "Metadata")]
        cases = {"per": "lesion", "modality": "image_type", "metadata": ["age", "sex", "site"]}
        return {"images": self.milk / "images", "labels": labels, **cases}

    def settings(self, **settings):
        return settings | TINY if self.quick else settings

    def train(self, out, recipe="quick", settings=None, **options):
        """The model ``out``, which is trained unless it is there."""
        if not out.exists():
            dermtail.train(out=out, recipe=recipe, settings=self.settings(**settings or {}), **options)
        return out

    def model(self, name):
        """``ham`` and ``milk`` are `quick` on those data, and any other name is a folder."""
        if name not in ("ham", "milk"):
            return Path(name)
        options = self.ham_options() if name == "ham" else self.milk_options()
        return self.train(
            self.work / name, settings={"seed": [0, 1]} if self.quick and name == "ham" else {}, **options
        )

    def embed(self, table, **changes):
        """The features of a table's files, in its order."""
        settings = ONE_VIEW | changes | (TINY_BACKBONE if self.quick else {})
        images = dict(zip(table.image, table.file, strict=True))
        return dermtail.embed(settings.pop("backbone"), images, settings=settings)

    def embedded(self):
        """The heads of `quick` on HAM10000's embeddings, and the files of those and of MILK10k's."""
        files = self.work / "ham.npz", self.work / "milk.npz"
        for file, table in zip(files, (self.ham_table(), self.milk_table()), strict=True):
            if not file.exists():
                self.embed(table).write(file)
        if not (model := self.work / "ham-embedded").exists():
            settings = {key: value for key, value in self.settings(epochs=10).items() if key not in TINY_BACKBONE}
            dermtail.train(out=model, recipe="quick", settings=settings, **self.ham_options() | {"images": files[0]})
        return model, *files

    def apart(self, function, *arguments, cache=None, watch=None, every=1):
        """Call a function in a new process, and ``watch`` with that process ``every`` so many seconds. Linux."""
        environment = {"DERMTAIL_CACHE": str(cache)} if cache else {}
        start = time.perf_counter()
        if self.quick:
            with mock.patch.dict(os.environ, environment):
                result, processor, gib = _measured(function, arguments, time.process_time())
            return Usage(result, time.perf_counter() - start, processor, gib)
        with tempfile.TemporaryDirectory() as scratch:
            (task := Path(scratch, "task")).write_bytes(pickle.dumps((function, arguments)))
            program = [sys.executable, "-m", __name__, task]
            with subprocess.Popen(program, env=os.environ | environment, cwd=Path(__file__).parents[1]) as process:
                while process.returncode is None:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(every if watch else None)
                    if watch:
                        watch(process)
            if process.returncode:
                sys.exit("The run failed.")
            result, processor, gib = pickle.loads(task.read_bytes())
        return Usage(result, time.perf_counter() - start, processor, gib)

    def command(self, *arguments, **how):
        """Measure a command line of dermtail. The result is what it printed."""
        return self.apart(command_line, *arguments, **how)

    @contextlib.contextmanager
    def served(self, model, precision="auto"):
        """Yield a client of `dermtail serve`, and the server's process id."""
        import httpx

        server = (_in_a_thread if self.quick else _in_a_process)(model, precision)
        with server as (address, pid), httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
            yield client, pid


@dataclass(frozen=True)
class Usage:
    result: object
    seconds: float
    processor: float
    gib: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.processor:.1f} s of processor, {self.gib:.2f} GiB"


def records(model):
    """The folder of a model's tables: split.csv, seen.csv, val.csv, test.csv, suspects.csv and its members' own."""
    beside = model.with_name(f"{model.name}.records")
    return beside if beside.is_dir() else model


def with_files(table, folder):
    return table.assign(file=[folder / f"images/{image}.jpg" for image in table.image])


def command_line(*arguments):
    from dermtail.cli.main import main

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            if stop.code:
                raise
    return printed.getvalue()


def flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def gib_of(pid, field):
    """A process's ``VmRSS`` now, or its peak ``VmHWM``. Unlike ``getrusage``, that does not start from its parent's."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 2**20


def row(*cells):
    """Print a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def with_interval(estimate, sign=""):
    return f"{estimate.value:{sign}.3f} ({estimate.low:{sign}.3f} to {estimate.high:{sign}.3f})"


def _measured(function, arguments, start=0):
    return function(*arguments), time.process_time() - start, gib_of(os.getpid(), "VmHWM")


@contextlib.contextmanager
def _in_a_process(model, precision):
    command = [sys.executable, "-m", "dermtail", "serve", model, "--port", "0", "--precision", precision]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0], process.pid
        finally:
            process.terminate()


@contextlib.contextmanager
def _in_a_thread(model, precision):
    from uvicorn import Server

    ready = queue.Queue()
    options = {"port": 0, "precision": precision, "ready": ready.put}
    with mock.patch.object(Server, "run", autospec=True, side_effect=Server.run) as running:
        (thread := threading.Thread(target=dermtail.serve, args=[model], kwargs=options, daemon=True)).start()
        try:
            yield ready.get(timeout=120), os.getpid()
        finally:
            if running.called:
                running.call_args.args[0].should_exit = True
                thread.join()


if __name__ == "__main__":
    (given := Path(sys.argv[1])).write_bytes(pickle.dumps(_measured(*pickle.loads(given.read_bytes()))))
