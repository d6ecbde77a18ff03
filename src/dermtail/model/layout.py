"""Where each file lies, relative to a model folder or to its records. The manual describes the format."""

from pathlib import Path

MANIFEST, CARD, REPORT = Path("model.json"), Path("README.md"), Path("report.html")
CALIBRATION, DIGESTS = Path("calibration.safetensors"), Path("digests.bin")
ABOUT = Path("about.json")  # Only a ready-made model has it.
# These lie among the records.
SEEN, SPLIT, SKIPPED, SUSPECTS = Path("seen.csv"), Path("split.csv"), Path("skipped.csv"), Path("suspects.csv")
VAL, TEST, BEFORE = Path("val.csv"), Path("test.csv"), Path("before.csv")


def records_of(model: Path) -> Path:
    """The folder beside a model that holds what is known of each case."""
    named = model if model.name not in ("", "..") and not model.is_symlink() else model.resolve()
    return named.with_name(f"{named.name}.records")


def is_network_file(path: Path) -> bool:
    """Formats 1 and 2 keep the members' tables of predictions among their networks."""
    return path.parts[0] in ("backbones", "members") and path.name not in ("held_out.csv", "test.csv")


def pattern_table(number: int) -> Path:
    return Path("patterns", f"{number + 1}.csv")


def backbone_folder(name: str) -> Path:
    return Path("backbones", name)


def member_folder(name: str) -> Path:
    return Path("members", name)


def fold_folder(member: str, number: int) -> Path:
    return member_folder(member) / f"fold-{number + 1}"


def held_out_table(member: str) -> Path:
    return member_folder(member) / "held_out.csv"


def fold_test_table(member: str, number: int) -> Path:
    return fold_folder(member, number) / TEST
