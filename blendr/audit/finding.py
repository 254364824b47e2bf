"""The result of a check."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

LEAK_ADVICE = "Check that each row is predicted by a model that never saw its label."


@dataclass
class Finding:
    """An `error` lists only the members that the default blend leaves out. A `note` changes nothing."""

    check: str
    severity: Literal["error", "note"]
    members: list[str]
    message: str

    def __str__(self) -> str:
        return f"{self.severity} ({self.check}): {self.message}"


def get_error_messages(findings: Iterable[Finding]) -> dict[str, str]:
    """Return the message of each member's error, by member name."""
    return {name: finding.message for finding in findings if finding.severity == "error" for name in finding.members}


def filter_findings(findings: Iterable[Finding], names: Collection[str]) -> list[Finding]:
    """Return the findings that concern any of the named members."""
    return [finding for finding in findings if any(name in names for name in finding.members)]
