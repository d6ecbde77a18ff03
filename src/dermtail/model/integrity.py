"""The checksums of a model folder, by which damage is refused before it can change an answer."""

from pathlib import Path

from dermtail.checksums import changed_files, checksums_of
from dermtail.errors import DermtailError, listing
from dermtail.model.manifest import Layout, Manifest, read_manifest, write_manifest

_FOR_FUSING = ("held_out.csv", "test.csv")
"""The members' own tables. Prediction does without them, so a model may be shared without."""


def seal(root: Path, manifest: Manifest) -> None:
    """Write the manifest with the checksum of each file that is ever read again. The others are for people."""
    layout = Layout(root)
    files = [layout.seen, layout.val, *root.glob("*/**/*")]
    checksums = checksums_of(root, (file for file in files if file.name != "history.csv"))
    write_manifest(root, manifest.model_copy(update={"checksums": checksums}))


def open_whole(root: Path) -> Manifest:
    """A model from the first release has no checksums."""
    manifest = read_manifest(root)
    present = {
        name: checksum
        for name, checksum in manifest.checksums.items()
        if Path(name).name not in _FOR_FUSING or (root / name).exists()
    }
    if changed := changed_files(root, present):
        raise DermtailError(
            f"The model folder {root} is damaged or incomplete. Missing, or not as it was written: {listing(changed)}. "
            "Copy it again, whole."
        )
    return manifest
