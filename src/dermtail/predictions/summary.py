"""A table of predictions in a few lines."""

from collections import Counter

from dermtail.predictions.table import Predictions


def summary_of(table: Predictions) -> list[str]:
    """How many of each decision there are, and how many cases to look at."""
    lines, per = [], f"{table.per}s"
    if table.decisions:
        counts = (f"{name} {count:,}" for name, count in Counter(table.decisions).most_common())
        lines.append(f"Decisions: {', '.join(counts)}.")
    odd = {at for at, text in enumerate(table.warnings or ()) if text}
    reasons = {"unfamiliar": odd} if table.warnings else {}
    if table.refer is not None:
        reasons = {"referred": set(table.refer.nonzero()[0].tolist()), **reasons}
    elif table.risk is not None:
        reasons = {"likelier a cancer than not": set((table.risk > 0.5).nonzero()[0].tolist()), **reasons}
    if reasons:
        parts = ", ".join(f"{len(rows):,} {reason}" for reason, rows in reasons.items())
        lines.append(f"To look at: {len(set().union(*reasons.values())):,} of {len(table):,} {per} ({parts}).")
    return lines
