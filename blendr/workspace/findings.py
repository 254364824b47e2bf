"""Printing the audit's findings where a member enters the store or a submission."""

from collections.abc import Iterable

from blendr.audit import Finding, audit, filter_findings
from blendr.competition.competition import Competition
from blendr.importing import ImportOutcome
from blendr.store import Member, Store
from blendr.training.progress import print_status


def print_findings(findings: Iterable[Finding]) -> None:
    """Print each finding to standard error."""
    for finding in findings:
        print_status(str(finding), "red" if finding.severity == "error" else "yellow")


def print_import_findings(competition: Competition, store: Store, outcomes: Iterable[ImportOutcome]) -> None:
    """Audit the imported members, and print the findings."""
    if names := [outcome.name for outcome in outcomes if outcome.status == "imported" and outcome.name]:
        print_findings(audit(competition, store, names))


def print_submission_findings(competition: Competition, store: Store, member: Member) -> None:
    """Print the findings about a submitted member, or those recorded about the members that a blend uses."""
    if member.info["kind"] != "blend":
        print_findings(audit(competition, store, [member.name]))
        return
    recorded_findings = [Finding(**fields) for fields in member.info.get("findings", [])]
    print_findings(filter_findings(recorded_findings, member.info["pins"]))
