"""The CS-AF authors' pool, as the fusion benchmarks use it."""

from dermtail.data.labels.options import Reading
from dermtail.fusion.costs import load_costs
from dermtail.pipeline.members import load_members


def load_pool(folder):
    """The validation rows, the test rows, and the matrices A and B."""
    val, test = (
        load_members([folder / part], [folder / f"{part}_truth.csv"], None, Reading()).held_out
        for part in ("val", "test")
    )
    return val, test, {name: load_costs(f"csaf-{name}", val.labels.classes) for name in "AB"}
