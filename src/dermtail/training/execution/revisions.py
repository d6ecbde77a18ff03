"""Noticing that a backbone's weights have changed under its name, between a run's start and its resumption."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from dermtail import notes
from dermtail.errors import DermtailError
from dermtail.files import new_file
from dermtail.networks.backbone import Backbone


@dataclass(frozen=True)
class Revision:
    """``digest`` covers the weights and the pixels' scaling. ``commit`` is the Hub's, if they came from there."""

    backbone: str
    digest: str
    commit: str | None

    @staticmethod
    def of(backbone: Backbone) -> "Revision":
        return Revision(backbone.spec.name, backbone.digest, backbone.origin.revision if backbone.origin else None)

    @staticmethod
    def read(file: Path) -> "Revision | None":
        """``None`` for work that was begun without a record."""
        try:
            return _AS_JSON.validate_json(file.read_bytes()) if file.exists() else None
        except (OSError, ValueError) as error:
            raise DermtailError(f"{file} is damaged. Delete it, and the run resumes with today's backbone.") from error

    def write(self, file: Path) -> None:
        with new_file(file) as draft:
            draft.write_bytes(_AS_JSON.dump_json(self, indent=1))

    def change_from(self, then: "Revision | None") -> str | None:
        """What changed and how to undo it, or ``None`` if the weights are the same."""
        if then is None or then == self:
            return None
        if then.digest == self.digest:
            notes.remark(
                f"{self.backbone} has another revision on the Hub than when this began, with the same weights."
            )
            return None
        if then.commit and then.commit != self.commit:
            return (
                f"{self.backbone} has changed on the Hub since this began, from the revision {then.commit} to "
                f"{self.commit}. To resume with the earlier one, name the backbone {self.backbone}@{then.commit}."
            )
        return f"The backbone {self.backbone} is not as it was when this began. To resume, bring back the earlier one."


_AS_JSON = TypeAdapter(Revision)
