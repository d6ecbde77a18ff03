"""``dermtail doctor``: the real path, on synthetic lesions and a tiny network, on this machine's device."""

import logging
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from dermtail.data.cache import cache_root
from dermtail.data.synthetic import write_synthetic
from dermtail.data.tables.frames import frame_html
from dermtail.errors import DermtailError, first_line
from dermtail.files import in_gib, in_units
from dermtail.model.model import load
from dermtail.networks.devices import lacks_kernels, present_devices, unusable_driver
from dermtail.networks.runtime import Runtime, choose_runtime
from dermtail.notes import log
from dermtail.pipeline.train import train
from dermtail.progress import Progress, Step, silent
from dermtail.training.execution import fallbacks

_LIBRARIES = ("dermtail", "torch", "torchvision", "timm", "transformers", "numpy")
_TINY = {"backbone": "test_resnet", "weights": "random", "size": 32, "views": 2, "epochs": 3, "batch_size": 16}
_TINY |= {"layer_decay": 1, "backbone_rate": 1, "split_shares": (0.7, 0.3, 0), "compile": "never"}
_LEAST_DISK = 5e9
_FLOAT32_GAP, _HALF_GAP = 1e-3, 0.1
_ELSEWHERE = "Try --set precision=float32 or a newer torch and driver; --device cpu goes without the accelerator."


@dataclass(frozen=True)
class Check:
    """The ``detail`` of one that has not ``passed`` names its remedy."""

    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Checkup:
    """What `doctor` found.

    Attributes:
        checks: Each check's `name`, whether it `passed`, and a `detail`, which names the remedy of a failure.
    """

    checks: list[Check]

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return all(check.passed for check in self.checks)

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        return asdict(self)

    def _repr_html_(self) -> str:
        return frame_html(pd.DataFrame(self.checks))


def doctor(*, device: str = "auto", progress: Progress = silent) -> Checkup:
    """Describe this machine, and try training, resuming, compiling and predicting on it.

    It downloads nothing and leaves nothing behind.

    Args:
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.

    Returns:
        The checks. A failure is a check that has not passed, and no error.

    Raises:
        DermtailError: There is no such device.
    """
    with _notes_kept_quiet():
        runtime = choose_runtime(device if device == "auto" or not _lacks_kernels(device) else "cpu")
    checks = [_versions(), _device(device, runtime), *_precision_and_memory(runtime), _cache()]
    with tempfile.TemporaryDirectory(prefix="dermtail-") as folder, _own_cache(folder), _notes_kept_quiet() as warnings:
        trial = _Trial(Path(folder), runtime, warnings)
        steps: dict[str, Callable[[], str]] = {
            "frozen training": trial.frozen,
            "fine-tuning": trial.fine_tuning,
            "resuming": trial.resuming,
            "compiling": trial.compiling,
            "prediction": trial.prediction,
        }
        for done, (name, step) in enumerate(steps.items()):
            progress(Step("Checking", done, len(steps), name))
            checks.append(_tried(name, step))
        progress(Step("Checking", len(steps), len(steps)))
    return Checkup(checks)


class _Stop(BaseException):
    """Ends a run as Ctrl-C would."""


class _Trial:
    def __init__(self, folder: Path, runtime: Runtime, warnings: list[str]) -> None:
        self._folder, self._runtime, self._warnings = folder, runtime, warnings
        self._losses: list[float] = []
        write_synthetic(folder, lesions=120, size=32)

    def frozen(self) -> str:
        losses = self._train("frozen", {"frozen": True, "hidden": 16, "layers": (2, 4), "method": "cross-entropy"}, 3)
        return _falling(losses)

    def fine_tuning(self) -> str:
        self._losses = self._train("tuned", {"method": "lf"}, stop_after=2)
        return _falling(self._losses)

    def resuming(self) -> str:
        if not self._losses:
            raise DermtailError("It can't be tried until fine-tuning works.")
        if len(self._train("tuned", {"method": "lf"})) != 1:
            raise DermtailError("A stopped run did not resume from its checkpoint. Check that the disk has room.")
        return "A run that was stopped after epoch 2 resumed from its checkpoint, and wrote its model."

    def compiling(self) -> str:
        remedy = f"{fallbacks.COMPILING_NEEDS} Training goes on without it, more slowly."
        if fault := fallbacks.compiling_fault(self._runtime.device):
            raise DermtailError(f"torch.compile fails: {fault} {remedy}")
        if self._runtime.device.type != "cuda":
            return "A small function compiles. On this device, train compiles only with --set compile=always."
        losses = self._train("compiled", {"method": "lf", "compile": "always"}, stop_after=2)
        if failures := [text for text in self._warnings if "when compiled" in text]:
            raise DermtailError(f"{failures[0]} Upgrade torch, or add --set compile=never.")
        return f"Compiled, with CUDA graphs. {_falling(losses)}"

    def prediction(self) -> str:
        if not (self._folder / "tuned").is_dir():
            raise DermtailError("It can't be tried until fine-tuning and resuming work.")
        device, images = str(self._runtime.device), sorted((self._folder / "images").iterdir())[:32]
        on_cpu, exact, usual = (
            load(self._folder / "tuned", device=place, precision=precision).predict(images).probabilities
            for place, precision in (("cpu", "float32"), (device, "float32"), (device, "auto"))
        )
        gaps = abs(exact - on_cpu).max(), abs(usual - on_cpu).max()
        text = f"Against the CPU, probabilities differ by {gaps[0]:.1g} in float32, and {gaps[1]:.1g} by default."
        if not (gaps[0] < _FLOAT32_GAP and gaps[1] < _HALF_GAP):
            raise DermtailError(f"{text} That is too much. {_ELSEWHERE}")
        return text

    def _train(self, name: str, settings: Mapping[str, Any], stop_after: int = 0) -> list[float]:
        """The loss of each new epoch. A run that is stopped writes no report, which takes most of the time."""
        losses: list[float] = []

        def watch(step: Step) -> None:
            if step.epoch:
                losses.append(step.epoch.loss)
                if len(losses) == stop_after:
                    raise _Stop

        with suppress(_Stop):
            train(
                self._folder / "images",
                self._folder / "labels.csv",
                out=self._folder / name,
                recipe="standard",
                settings={**_TINY, **settings},
                device=str(self._runtime.device),
                progress=watch,
            )
        return losses


def _falling(losses: list[float]) -> str:
    text = f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f} in {len(losses)} epochs."
    if not (np.isfinite(losses).all() and losses[-1] < losses[0]):
        raise DermtailError(f"{text} It should fall. {_ELSEWHERE}")
    return text


def _tried(name: str, step: Callable[[], str]) -> Check:
    try:
        return Check(name, True, step())
    except DermtailError as error:
        is_foreign = error.__cause__ is not None and not isinstance(error.__cause__, DermtailError)
        return Check(name, False, f"{error} {_ELSEWHERE}" if is_foreign else str(error))
    except Exception as error:  # A driver may raise anything.
        return Check(name, False, f"{type(error).__name__}: {first_line(error)} {_ELSEWHERE}")


def _versions() -> Check:
    found = [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in _LIBRARIES)]
    return Check(
        "versions", True, f"{', '.join(found)}; CUDA {torch.version.cuda or 'not built in'}; {platform.platform()}"
    )


def _lacks_kernels(device: str) -> str | None:
    name = {"cuda": "cuda:0"}.get(device, device)
    return lacks_kernels(name) if name in present_devices() else None


def _device(asked: str, runtime: Runtime) -> Check:
    if runtime.device.type == "cuda":
        return Check("device", True, f"{runtime.device}, {torch.cuda.get_device_name(runtime.device)}")
    if fault := (unusable_driver() or _lacks_kernels("cuda")) if asked == "auto" else _lacks_kernels(asked):
        return Check("device", False, f"{fault} The other checks use {runtime.device}.")
    threads = "" if runtime.accelerated else f", threads: {torch.get_num_threads()}"
    return Check("device", True, f"{runtime.device}{threads}")


def _precision_and_memory(runtime: Runtime) -> list[Check]:
    precision = str(runtime.dtype).removeprefix("torch.")
    if runtime.dtype == torch.float16:
        precision += ", with loss scaling"
    room = runtime.free_memory()
    return [Check("precision", True, precision), Check("memory", True, in_gib(room) if room < np.inf else "unknown")]


def _cache() -> Check:
    root = cache_root().absolute()
    nearest = next(each for each in (root, *root.parents) if each.exists())
    remedy = "Set DERMTAIL_CACHE to a writable folder with room."
    try:
        with tempfile.TemporaryFile(dir=nearest):
            free = shutil.disk_usage(nearest).free
    except OSError as error:
        return Check("cache", False, f"{root} can't be written: {error.strerror}. {remedy}")
    text = f"{root}, with {in_units(free)} free."
    return Check("cache", True, text) if free >= _LEAST_DISK else Check("cache", False, f"{text} {remedy}")


@contextmanager
def _own_cache(folder: str) -> Iterator[None]:
    """Features from an earlier checkup would keep the device from computing any."""
    before = os.environ.get("DERMTAIL_CACHE")
    os.environ["DERMTAIL_CACHE"] = str(Path(folder, "cache"))
    try:
        yield
    finally:
        del os.environ["DERMTAIL_CACHE"]
        if before is not None:
            os.environ["DERMTAIL_CACHE"] = before


@contextmanager
def _notes_kept_quiet() -> Iterator[list[str]]:
    """The notes are about the synthetic lesions, and would only confuse."""
    kept: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        kept.append(record.getMessage())
        return False

    log.addFilter(keep)
    try:
        yield kept
    finally:
        log.removeFilter(keep)
