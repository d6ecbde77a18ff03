"""Progress bars with the time left; in a log file, a line now and then."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars

from dermtail.cli.console import err
from dermtail.progress import Progress, Step

_SECONDS_BETWEEN_LINES = 20


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Draw progress on standard error: bars in a terminal or in Jupyter, and a line now and then in a log.

    Yields:
        A callback for any `progress` argument.

    Example:
        ```python
        with dermtail.progress_bars() as progress:
            dermtail.predict("model", "new-images", progress=progress)
        ```
    """
    if not (err.is_terminal or err.is_jupyter):
        yield _Lines()
        return
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(20),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        bars.TextColumn("{task.fields[detail]}", markup=False),
        console=err,
        refresh_per_second=2,
        speed_estimate_period=300,
    )
    running: dict[str, bars.TaskID] = {}

    def show(step: Step) -> None:
        if step.task not in running:
            running[step.task] = display.add_task(step.task, detail="", completed=int(step.done))
        display.update(running[step.task], completed=step.done, total=step.total, detail=step.detail)
        if step.done >= step.total:
            del running[step.task]

    with display:
        yield show


class _Lines:
    def __init__(self) -> None:
        self._starts: dict[str, tuple[float, float]] = {}
        self._last = time.monotonic()

    def __call__(self, step: Step) -> None:
        now = time.monotonic()
        start, done_then = self._starts.setdefault(step.task, (now, step.done))
        if step.done >= step.total:
            del self._starts[step.task]
            text = f"done in {timedelta(seconds=round(now - start))}"
        elif now - self._last >= _SECONDS_BETWEEN_LINES and step.done > done_then:
            left = timedelta(seconds=round((now - start) * (step.total - step.done) / (step.done - done_then)))
            text = f"{step.done / step.total:.0%}, {left} left"
            if step.detail:
                text += f" ({step.detail})"
        else:
            return
        self._last = now
        err.print(f"{step.task}: {text}", soft_wrap=True)
