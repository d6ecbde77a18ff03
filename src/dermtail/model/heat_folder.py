"""The folder of heat maps that ``predict --explain`` fills."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from dermtail.errors import DermtailError
from dermtail.explain.overlay import HeatMap
from dermtail.files import new_file, reserve
from dermtail.predictions.table import Predictions


class HeatFolder:
    def __init__(self, folder: Path, inputs: Iterable[object], images: Sequence[str]) -> None:
        """Only earlier heat maps may be replaced, and none that is an input."""
        self._folder, place, names = folder, folder.resolve(), [_name(image) for image in images]
        if place.exists() and not place.is_dir():
            raise DermtailError(f"{folder} is a file. Give --explain a folder.")
        for given in (Path(each).resolve() for each in inputs if isinstance(each, str | Path)):
            if place.is_relative_to(given) or (given.parent == place and given.name in names):
                raise DermtailError(f"Heat maps in {folder} would lie among the inputs. Choose another folder.")
        reserve(folder, names)

    def write(self, table: Predictions, heat_maps: Sequence[HeatMap]) -> None:
        for at, heat_map in enumerate(heat_maps):
            with new_file(self._folder / _name(table.ids[at])) as draft:
                heat_map.drawn(table.warnings[at] if table.warnings else "").save(draft, "PNG", compress_level=1)


def _name(image: str) -> str:
    """An id that needs its whole path starts at the root, which is left out."""
    path = Path(f"{image}.png")
    return path.relative_to(path.anchor).as_posix()
