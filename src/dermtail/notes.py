"""What a run skipped, guessed or doubts: logged at once, and kept for the report."""

import logging
from dataclasses import dataclass, field

log = logging.getLogger("dermtail")


@dataclass
class Notes:
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        """Record something that may make the figures mislead."""
        if text not in self.warnings:
            self.warnings.append(text)
            log.warning("%s", text)

    def remark(self, text: str) -> None:
        """Record a choice that was made for the user."""
        if text not in self.remarks:
            self.remarks.append(text)
            log.info("%s", text)
