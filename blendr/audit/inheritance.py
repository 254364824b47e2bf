"""The findings that a stacked member inherits from its inputs."""

from collections.abc import Iterator, Mapping, Sequence

from blendr.audit.finding import Finding
from blendr.store import MemberMetadata
from blendr.store.lineage import find_ancestors


def inherit_findings(findings: Sequence[Finding], infos: Mapping[str, MemberMetadata]) -> Iterator[Finding]:
    """Repeat each of `findings` for the trained members in `infos` that are built on a member that it concerns."""
    stale_names = {name for finding in findings if finding.check == "stale" for name in finding.members}
    for name, info in infos.items():
        if info["kind"] != "trained" or name in stale_names:
            continue
        ancestors = find_ancestors(infos, [name])
        for finding in findings:
            # A duplicate input does no harm.
            if finding.check != "duplicate" and name not in finding.members and ancestors.intersection(finding.members):
                message = f"{name!r} inherits this from its inputs: {finding.message}"
                yield Finding(finding.check, finding.severity, [name], message)
