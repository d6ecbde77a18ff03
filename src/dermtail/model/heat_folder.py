"""The folder of heat maps that ``predict --explain`` fills."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dermtail.data.arrays import Floats
from dermtail.data.images.inputs import ImageInput
from dermtail.data.labels.class_map import ClassMap
from dermtail.errors import DermtailError
from dermtail.explain.overlay import HeatMap
from dermtail.files import new_file, reserve
from dermtail.fusion.calibration import FLOOR, normalised
from dermtail.fusion.decision import DecisionRule
from dermtail.predictions.table import Predictions


@dataclass(frozen=True)
class HeatFolder:
    """Each map shows the class that ``policy`` calls; for a merged class, its parts by their probabilities."""

    folder: Path
    rule: DecisionRule
    class_map: ClassMap

    def open(self, inputs: Iterable[object], sources: Mapping[str, ImageInput]) -> None:
        """Only earlier heat maps may be replaced, and none that is an input."""
        place, names = self.folder.resolve(), [_name(image) for image in sources]
        if place.exists() and not place.is_dir():
            raise DermtailError(f"{self.folder} is a file. Give --explain a folder.")
        for given in (Path(each).resolve() for each in inputs if isinstance(each, str | Path)):
            if place.is_relative_to(given) or (given.parent == place and given.name in names):
                raise DermtailError(f"Heat maps in {self.folder} would lie among the inputs. Choose another folder.")
        reserve(self.folder, names)

    def write(self, fused: Predictions, heat: Callable[[Floats], list[HeatMap]]) -> None:
        merged = self.class_map.summed(fused.probabilities, fused.classes)
        calls = self.rule.tabulate(fused.ids, merged).calls()
        parts = self.class_map.merge(fused.classes)[1] == calls[:, None]
        for at, each in enumerate(heat(normalised(parts * np.maximum(fused.probabilities, FLOOR)))):
            with new_file(self.folder / _name(fused.ids[at])) as draft:
                each.drawn(fused.warnings[at] if fused.warnings else "").save(draft, "PNG", compress_level=1)


def _name(image: str) -> str:
    """An id that needs its whole path starts at the root, which is left out."""
    path = Path(f"{image}.png")
    return path.relative_to(path.anchor).as_posix()
