"""The folder of heat maps that ``predict --explain`` fills."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from dermtail.errors import DermtailError
from dermtail.files import new_file, reserve
from dermtail.model.predictor import ImageAnswer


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

    def write(self, answers: Sequence[ImageAnswer]) -> None:
        for each in answers:
            assert each.heat_map is not None
            with new_file(self._folder / _name(each.id)) as draft:
                each.heat_map.drawn(each.warning).save(draft, "PNG", compress_level=1)


def _name(image: str) -> str:
    """An id that needs its whole path starts at the root, which is left out. No id leads out of the folder."""
    path = Path(f"{image}.png")
    return "/".join("%2E%2E" if part == ".." else part for part in path.relative_to(path.anchor).parts)
