"""Where a model's files are: in a folder, in the package, or on the Hugging Face Hub."""

from pathlib import Path

from dermtail import notes
from dermtail.checksums import checksum
from dermtail.errors import DermtailError, first_line
from dermtail.model.layout import MANIFEST

HUB = "hf-hub:"
READY_MADE = (Path(__file__).parent.parent / "ready_made").resolve()


def ready_made_names() -> list[str]:
    return sorted(file.parent.name for file in READY_MADE.glob(f"*/{MANIFEST}"))


def is_model(name: str | Path) -> bool:
    """A name on the Hub is taken for a model; only fetching it would tell."""
    return _is_on_hub(Path(name)) or _is_ready_made(Path(name)) or (Path(name) / MANIFEST).is_file()


def local_folder(name: Path) -> Path:
    """A model's folder outranks a name. ``hf-hub:OWNER/NAME[@REVISION]`` is fetched into the Hub's cache."""
    if _is_ready_made(name):
        return READY_MADE / name
    if not _is_on_hub(name):
        return name
    from huggingface_hub import errors, hf_hub_download, snapshot_download

    from dermtail.networks.loading.repository import download_error

    repository, _, revision = name.as_posix().removeprefix(HUB).partition("@")
    try:
        commit = Path(hf_hub_download(repository, MANIFEST.name, revision=revision or None)).parent.name
        return Path(snapshot_download(repository, revision=commit))
    except Exception as error:  # The library and its HTTP client share no narrower base class.
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError):
            raise NoModelError(f"{name} has no model.json, so it is not a dermtail model.") from error
        offline = "fetch its folder on another machine, with `hf download`"
        raise download_error(f"the model '{name}'", error, offline) or DermtailError(
            f"Cannot get {name}: {first_line(error)}"
        ) from error


def fetched(repository: str, file: str, expected: str) -> Path:
    """A model's ``file`` from ``OWNER/NAME@COMMIT``. Once it is in the Hub's cache, no request is made."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    (place, _, commit), name = repository.partition("@"), Path(file).name
    command = f"hf download {place} {name} --revision {commit}"
    if not try_to_load_from_cache(place, name, revision=commit):
        notes.remark(f"Fetching the backbone {place} from the Hugging Face Hub. This happens once.")
    try:
        found = Path(hf_hub_download(place, name, revision=commit))
    except Exception as error:  # The library and its HTTP client share no narrower base class.
        from dermtail.networks.loading.repository import download_error

        offline = f"run `{command} --cache-dir FOLDER` on another machine, copy FOLDER here, and set HF_HUB_CACHE to it"
        raise download_error(f"the backbone '{place}'", error, offline) or DermtailError(
            f"Cannot get {name} of {place}: {first_line(error)}"
        ) from error
    if checksum(found) != expected:
        raise DermtailError(f"{found} is not the file that the model was made with. Run `{command} --force-download`.")
    return found


class NoModelError(DermtailError):
    """The Hub has a repository of this name, with something else in it."""


def _is_on_hub(name: Path) -> bool:
    return name.as_posix().startswith(HUB) and not name.exists()


def _is_ready_made(name: Path) -> bool:
    """A folder of images may well be named ``dermoscopy``, so only one with a model's files hides the name."""
    return str(name) in ready_made_names() and not any((name / part).exists() for part in (MANIFEST, "members"))
