"""Where ``evaluate`` and ``compare`` write: a page, and a folder with the figures and tables for a paper."""

import hashlib
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dermtail import notes
from dermtail.errors import DermtailError, listing
from dermtail.files import INVENTORY, StrPath, check_out_file, new_file, writing
from dermtail.progress import Progress, Step
from dermtail.report.table_files import latex, write_csv

if TYPE_CHECKING:
    from dermtail.report.page import Page

_SIGNATURE = b'<meta name="generator" content="dermtail'
_CHECKSUMS = ".dermtail-figures.json"


@dataclass(frozen=True)
class Outputs:
    """``figures`` may hold other files. Only those that an earlier run wrote, and nobody changed, are replaced."""

    report: Path | None
    figures: Path | None
    supplement: bool = False

    @staticmethod
    def checked(report: StrPath | None, figures: StrPath | None, supplement: bool = False) -> "Outputs":
        """Refuse now, before the scoring, what can be known to fail."""
        if supplement and figures is None:
            raise DermtailError("--supplement adds to the folder of --figures. Give that too.")
        outputs = Outputs(Path(report) if report else None, Path(figures) if figures else None, supplement)
        if outputs.report:
            check_out_file(outputs.report, "a dermtail report", _is_report)
        if outputs.figures:
            if outputs.figures.is_file() or outputs.figures == outputs.report:
                raise DermtailError(f"{outputs.figures} is a file. Give --figures a folder.")
            if (outputs.figures / INVENTORY).exists():
                raise DermtailError(f"{outputs.figures} holds another result. Give --figures another folder.")
            check_out_file(outputs.figures / _CHECKSUMS, "dermtail's list of figures", lambda _: True)
        return outputs

    @property
    def wanted(self) -> bool:
        return bool(self.report or self.figures)

    def write(self, make_page: Callable[[], "Page"], make_paper: Callable[[], "Page"], progress: Progress) -> None:
        """Each is made only if it is wanted. The supplement is every plot and table of the page."""
        page = make_page() if self.report or self.supplement else None
        if self.figures:
            paper = make_paper()
            if page and self.supplement:
                paper = replace(paper, tables=[*page.tables, *paper.tables], plots=[*page.plots, *paper.plots])
            _replace(self.figures, _contents(paper, progress))
        if page and self.report:
            with new_file(self.report) as draft:
                draft.write_text(page.text, encoding="utf-8")


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _SIGNATURE in file.read(1024)


def _contents(page: "Page", progress: Progress) -> dict[str, bytes]:
    contents = {"notes.txt": "".join(f"{text}\n" for text in page.notes).encode(), "methods.md": page.text.encode()}
    for done, plot in enumerate(page.plots, 1):
        contents[f"{plot.name}.svg"] = plot.svg
        contents[f"{plot.name}.pdf"], complete = plot.pdf()
        if not complete:
            notes.warn("The PDFs' font lacks some characters of the names. Use the SVGs, or rename with --map.")
        progress(Step("Drawing figures", done, len(page.plots)))
    with writing(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as scratch:
        for table in page.tables:
            write_csv(Path(scratch, "table.csv"), table)
            contents[f"{table.name}.csv"] = Path(scratch, "table.csv").read_bytes()
            contents[f"{table.name}.tex"] = latex(table).encode()
    return contents


def _replace(folder: Path, contents: dict[str, bytes]) -> None:
    """An earlier run's other files go too: they would pass for part of this result."""
    with writing(folder):
        ours = _unchanged(folder)
    if taken := [name for name in contents if name not in ours and (folder / name).exists()]:
        raise DermtailError(
            f"{folder} holds {listing(taken, 3)}, which dermtail did not write, or which was changed since. "
            "Move it away, or give --figures another folder."
        )
    checksums = [[name, _checksum(content)] for name, content in contents.items()]
    # Both runs' files are listed first, so that a run that is killed leaves none that looks like somebody else's.
    with new_file(folder / _CHECKSUMS) as draft:
        draft.write_text(json.dumps([*ours.items(), *checksums]), encoding="utf-8")
    for name, content in contents.items():
        with new_file(folder / name) as draft:
            draft.write_bytes(content)
    with writing(folder):
        for name in ours.keys() - contents.keys():
            (folder / name).unlink(missing_ok=True)


def _unchanged(folder: Path) -> dict[str, str]:
    """The checksum of each file in the folder that is as an earlier run wrote it."""
    try:
        listed = {(name, checksum) for name, checksum in json.loads((folder / _CHECKSUMS).read_text(encoding="utf-8"))}
    except (OSError, ValueError, TypeError):
        return {}
    names = {name for name, _ in listed}
    files = [file for file in folder.iterdir() if file.name in names and file.is_file()]
    return dict(listed & {(file.name, _checksum(file.read_bytes())) for file in files})


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
