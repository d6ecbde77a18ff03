"""What a run skipped, guessed or doubts: logged at once, and kept for the report."""

import logging
from dataclasses import dataclass, field

log = logging.getLogger("dermtail")


@dataclass
class Notes:
    """``quiet`` notes are kept and not logged."""

    quiet: bool = False
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        """Record something that may make the figures mislead."""
        if text not in self.warnings:
            self.warnings.append(text)
            self._log(logging.WARNING, text)

    def remark(self, text: str) -> None:
        """Record a choice that was made for the user."""
        if text not in self.remarks:
            self.remarks.append(text)
            self._log(logging.INFO, text)

    def _log(self, level: int, text: str) -> None:
        if not self.quiet:
            log.log(level, "%s", text)
