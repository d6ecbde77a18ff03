"""The line of uploads: a fixed number of places, and one thread that predicts whatever is waiting as a batch."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from fastapi import HTTPException

from dermtail.web.forms import Question
from dermtail.web.schemas import Case, Refusal

PLACES = 32
_BATCH = 8

Answer = Case | Refusal


class Queue:
    """Its methods are called on the event loop alone."""

    def __init__(self, answer: Callable[[Sequence[Question]], Sequence[Answer]], places: int = PLACES) -> None:
        self.places, self.taken, self._answer = places, 0, answer
        self._waiting: list[tuple[Question, asyncio.Future[Answer]]] = []
        self._thread = ThreadPoolExecutor(1)
        self._working: asyncio.Task[None] | None = None

    @contextmanager
    def place(self) -> Iterator[None]:
        """A place is taken before an upload is read, so the places also bound the memory."""
        if self.taken >= self.places:
            raise HTTPException(503, "The queue is full. Try again in a moment.", {"Retry-After": "1"})
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1

    async def ask(self, question: Question) -> Answer:
        self._waiting.append((question, future := asyncio.get_running_loop().create_future()))
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await asyncio.shield(future)

    async def _work(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:_BATCH], self._waiting[_BATCH:]
            questions, futures = zip(*batch, strict=True)
            try:
                answers = await asyncio.wrap_future(self._thread.submit(self._answer, questions))
            except Exception as error:  # Each request reports it, and the next batch gets its chance.
                for future in futures:
                    future.set_exception(error)
            else:
                for future, answer in zip(futures, answers, strict=True):
                    future.set_result(answer)
