"""Where a model's files are: in a folder, or on the Hugging Face Hub."""

from pathlib import Path

from dermtail.errors import DermtailError, first_line
from dermtail.model.layout import MANIFEST

HUB = "hf-hub:"


def is_model(name: str | Path) -> bool:
    """A name on the Hub is taken for a model; only fetching it would tell."""
    return _is_on_hub(Path(name)) or (Path(name) / MANIFEST).is_file()


def local_folder(name: Path) -> Path:
    """An existing folder outranks ``hf-hub:OWNER/NAME[@REVISION]``, which is fetched into the Hub's cache."""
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


class NoModelError(DermtailError):
    """The Hub has a repository of this name, with something else in it."""


def _is_on_hub(name: Path) -> bool:
    return name.as_posix().startswith(HUB) and not name.exists()
