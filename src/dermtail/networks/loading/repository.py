"""A model's files, on the Hugging Face Hub or in a folder."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.error import URLError

from huggingface_hub import ModelCard, hf_hub_download, try_to_load_from_cache
from huggingface_hub import errors as hub_errors

from dermtail.errors import DermtailError, UnreachableError
from dermtail.networks.spec import Origin, unpinned

_SCHEMES = ("hf-hub:", "hf_hub:", "local-dir:")
_CONFIGS = ("config.json", "open_clip_config.json")


@dataclass(frozen=True)
class Repository:
    """``place`` is a folder, or ``owner/name``. ``pin`` is a branch, tag or commit there."""

    place: str
    pin: str | None = None

    @staticmethod
    def named(name: str) -> "Repository | None":
        """``None`` for a name that is neither a model's folder nor written as the Hub's."""
        scheme = next((each for each in _SCHEMES if name.startswith(each)), "")
        name = name.removeprefix(scheme)
        folder = Path(name).expanduser()
        if any((folder / config).is_file() for config in _CONFIGS):
            return Repository(str(folder))
        if "/" not in name and not scheme:
            return None
        if folder.exists() or folder.is_absolute() or name.startswith(".") or scheme == "local-dir:":
            raise DermtailError(
                f"{name} is not a folder with a {' or an '.join(_CONFIGS)}. Check the path. For a file of weights, "
                "name its architecture as the backbone, and add --set weights=FILE."
            )
        return Repository(unpinned(name), name.partition("@")[2] or None)

    @property
    def is_folder(self) -> bool:
        return Path(self.place).is_dir()

    @property
    def name(self) -> str:
        """For a model folder, which keeps none of its maker's paths."""
        return Path(self.place).resolve().name if self.is_folder else self.place

    def file(self, *names: str) -> Path:
        """The first of these files that it has."""
        unreached = None
        for name in names:
            if self.is_folder:
                if (file := Path(self.place, name)).is_file():
                    return file
                continue
            try:
                return Path(hf_hub_download(self.place, name, revision=self.pin))
            except hub_errors.LocalEntryNotFoundError as error:  # Offline, a later one may be in the cache.
                unreached = error
            except hub_errors.EntryNotFoundError:
                continue
        raise unreached or DermtailError(f"{self.place} has no {' or '.join(names)}. Give a model that has.")

    def configuration(self) -> dict[str, Any]:
        """That of transformers or timm, or else open_clip's."""
        found: dict[str, Any] = json.loads(self.file(*_CONFIGS).read_text(encoding="utf-8"))
        if found.keys() & {"model_type", "architecture", "model_cfg"}:
            return found
        return json.loads(self.file(_CONFIGS[1]).read_text(encoding="utf-8"))

    def origin(self) -> Origin:
        return Origin("pretrained", self._licence(), self.commit())

    def commit(self) -> str | None:
        """The Hub's revision of the files that were fetched. The cache names their folder after it."""
        if self.is_folder:
            return None
        names = (*_CONFIGS, "model.safetensors", "pytorch_model.bin")
        cached = (try_to_load_from_cache(self.place, name, revision=self.pin) for name in names)
        return next((Path(file).parent.name for file in cached if isinstance(file, str)), None)

    def _licence(self) -> str | None:
        try:
            stated = ModelCard.load(self.file("README.md")).data.get("license")
        except Exception:  # No card, a malformed one or no network: none of them is worth a trained network.
            return None
        return str(stated) if stated else None


def download_error(subject: str, error: BaseException, offline: str) -> DermtailError | None:
    """The cause and the remedy, if this error comes from the Hub or the way to it. ``offline`` is another remedy."""
    causes = list(_chain(error))

    def has(*kinds: type[BaseException]) -> bool:
        return any(isinstance(each, kinds) for each in causes)

    text, token = f"Cannot get {subject}.", "set HF_TOKEN to an access token of your Hugging Face account"
    statuses = {each.response.status_code for each in causes if isinstance(each, hub_errors.HfHubHTTPError)}
    if has(hub_errors.GatedRepoError):
        return DermtailError(f"{text} It is gated. Accept its terms on its page at the Hub, and {token}.")
    if has(hub_errors.RevisionNotFoundError):
        return DermtailError(f"{text} The Hub has no such revision of it. Check what follows the @.")
    if statuses & {401, 403, 404} or has(hub_errors.HFValidationError):
        return DermtailError(
            f"{text} The Hub has no such model, or does not give it out. Check its name; if it is private or gated, "
            f"{token}."
        )
    if statuses or has(hub_errors.LocalEntryNotFoundError, hub_errors.OfflineModeIsEnabled, ConnectionError, URLError):
        return UnreachableError(
            f"{text} It is not in the cache, and can't be downloaded. Check the network connection, or {offline}."
        )
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
