"""``dermtail costs``."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from dermtail.data.tables.table import read_table, write_table
from dermtail.errors import DermtailError
from dermtail.files import StrPath, check_out_file
from dermtail.fusion.severity import read_order, severity_costs


def costs(severity: str | Sequence[str], *, out: StrPath | None = None, matrix: str = "a") -> pd.DataFrame:
    """Make a table of costs from an order of severity, by the CS-AF paper's rule. It is no clinical advice.

    Args:
        severity: The classes, from the gravest to the mildest.
        out: The CSV file to write, if any. A different table is never replaced.
        matrix: The paper's matrix `"a"` or `"b"`.

    Returns:
        The costs, with the true class down the side and the decision along the top.

    Raises:
        DermtailError: There are fewer than two classes, one is repeated, or `out` is taken.
    """
    if matrix.lower() not in ("a", "b"):
        raise DermtailError(f"There is no matrix '{matrix}'. Choose a or b.")
    order = read_order(severity)
    frame = pd.DataFrame(severity_costs(len(order), matrix.lower()).astype(int), pd.Index(order, name="true"), order)
    if out is not None:
        rows = [[name, *map(str, row)] for name, row in zip(order, frame.to_numpy(), strict=True)]
        # A cost table is there to be edited, so an earlier one is kept unless it is this very table.
        check_out_file(Path(out), "this same table", lambda path: read_table(path).cells.to_numpy().tolist() == rows)
        write_table(Path(out), ["true", *order], rows)
    return frame
