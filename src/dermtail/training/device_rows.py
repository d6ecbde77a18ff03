"""Cached rows on their way to the device."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dermtail.data.arrays import Ints
from dermtail.data.cache import SHARD_ROWS, Rows, RowsInMemory
from dermtail.networks.runtime import Runtime

_SMALL = 2**26
"""The bytes of rows in memory up to which a second copy of them, which is faster to read, doesn't matter."""


class DeviceRows:
    """Cached rows, kept on the device when they fit there, and otherwise read one batch ahead and streamed."""

    def __init__(self, columns: Sequence[Rows], runtime: Runtime) -> None:
        self.columns, self._runtime = columns, runtime
        self._whole: Tensor | None = None
        n, first = len(columns[0]), self._read(np.arange(1))
        is_there = isinstance(columns[0], RowsInMemory) and not runtime.accelerated
        if runtime.has_room_for(n * first.nbytes) and not (is_there and n * first.nbytes > _SMALL):
            self._whole = torch.empty((n, *first.shape[1:]), dtype=first.dtype, device=runtime.device)
            for rows in in_pieces(np.arange(n), SHARD_ROWS):
                self._whole[rows[0] : rows[-1] + 1] = self._read(rows)

    def batches(self, batches: Sequence[Ints]) -> Iterator[Tensor]:
        """``[row, column, …]`` for each array of rows."""
        if self._whole is not None:
            indices = self._runtime.send(torch.from_numpy(np.concatenate(batches)))
            yield from (self._whole.index_select(0, rows) for rows in indices.split([len(rows) for rows in batches]))
            return
        with ThreadPoolExecutor(1) as reader:
            ahead = reader.submit(self._read, batches[0])
            for rows in batches[1:]:
                ready, ahead = ahead, reader.submit(self._read, rows)
                yield ready.result()
            yield ahead.result()

    def release(self) -> None:
        """Give the device's memory back; the rows are streamed from then on."""
        self._whole = None

    def random_columns(self, rows: Ints) -> Iterator[Tensor]:
        """``[row, …]`` for each line of ``rows``, from one random column of each row."""
        device, n_columns = self._runtime.device, len(self.columns)
        columns = torch.randint(n_columns, rows.shape, device=device)
        if self._whole is not None:
            places = self._runtime.send(torch.from_numpy(rows)) * n_columns + columns
            return map(partial(torch.index_select, self._whole.flatten(0, 1), 0), places)
        each = torch.arange(rows.shape[1], device=device)
        return (batch[each, column] for batch, column in zip(self.batches(list(rows)), columns, strict=True))

    def _read(self, rows: Ints) -> Tensor:
        return self._runtime.send(torch.from_numpy(np.stack([column.take(rows) for column in self.columns], axis=1)))


def in_pieces(rows: Ints, size: int = 128) -> list[Ints]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
