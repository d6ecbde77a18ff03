"""A network's state after its last whole epoch, on disk."""

import io
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile, ZipFile

import torch
from torch import Tensor, nn

from dermtail import notes
from dermtail.files import new_file
from dermtail.training.distributed import World

State = dict[str, Any]
"""Tensors on the host, and plain values."""

SUFFIX = ".checkpoint"


class Checkpoint:
    """With ``overlap``, the next epoch runs while a state is written. Leaving the block waits for the last one.

    ``start`` is another checkpoint's file, which is read as long as ``file`` does not exist.
    """

    def __init__(self, file: Path, world: World, overlap: bool, start: Path | None = None) -> None:
        self._file, self._world, self._overlap, self._start = file, world, overlap, start
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()
        self._wait()

    def read(self) -> State | None:
        return self._world.broadcast(self._read)

    def write(self, state: State) -> None:
        if self._world.is_main:
            self._wait()
            self._writing = self._writer.submit(self._write, state)
            if not self._overlap:
                self._wait()

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _read(self) -> State | None:
        file = self._start if self._start and not self._file.exists() else self._file
        if not file.exists():
            return None
        try:
            with ZipFile(file) as archive:
                if archive.testzip():  # torch writes each part's CRC, and never checks it.
                    raise BadZipFile
            return dict(torch.load(file, "cpu", weights_only=True))
        except Exception:  # Damage can raise nearly anything in the archive's reader or in torch's.
            notes.warn(f"{file} is damaged, so its network starts again.")
            return None

    def _write(self, state: State) -> None:
        # Through memory, because torch hides the cause when a disk is full.
        torch.save(state, content := io.BytesIO())
        with new_file(self._file) as draft:
            draft.write_bytes(content.getbuffer())


class ChangingPart:
    """A network's state without its frozen weights, which may be nearly all of it."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network

    def state_dict(self) -> State:
        state = self._network.state_dict(keep_vars=True)
        return {name: each for name, each in state.items() if each.requires_grad or not isinstance(each, nn.Parameter)}

    def load_state_dict(self, state: State) -> None:
        self._network.load_state_dict(self._network.state_dict() | state)


def copied(state: Any) -> Any:
    """A copy on the host that later training can't change."""
    if isinstance(state, dict):
        return {key: copied(value) for key, value in state.items()}
    if isinstance(state, list):
        return list(map(copied, state))
    return state.detach().to("cpu", copy=True) if isinstance(state, Tensor) else state
