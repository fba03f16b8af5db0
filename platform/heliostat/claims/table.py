"""The table of results that a method's page shows."""

import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from heliostat.claims.running import Outcome
from heliostat.report.tables import to_markdown
from heliostat.storage.records import StudySpec
from heliostat_base.errors import UsageError


def measured_text(outcome: Outcome) -> str:
    return "" if outcome.finding.measured is None else str(outcome.finding.measured)


def markers(scale: str) -> re.Pattern[str]:
    name = "claims" if scale == "default" else f"claims {re.escape(scale)}"
    return re.compile(f"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)


def check_page(page: Path, scale: str) -> None:
    name = "claims" if scale == "default" else f"claims {scale}"
    if not (page.is_file() and markers(scale).search(page.read_text(encoding="utf-8"))):
        raise UsageError(f"{page} needs the lines <!-- {name} --> and <!-- /{name} -->, where the table goes.")


def write_table(page: Path, scale: str, outcomes: Sequence[Outcome], specs: Sequence[StudySpec], command: str) -> None:
    rows = [
        {
            "Claim": outcome.claim.statement,
            "Whose": f"{outcome.claim.source}, gated" if outcome.claim.gated else outcome.claim.source,
            "Setting": outcome.claim.setting,
            "Measured": measured_text(outcome),
            "Required": outcome.finding.required,
            "Control": outcome.finding.control,
            "Published": outcome.claim.published,
            "Verdict": outcome.finding.verdict,
            "Note": outcome.finding.note,
        }
        for outcome in outcomes
    ]
    states = {(spec.code.git_commit[:7], spec.code.git_dirty) for spec in specs if spec.code.git_commit}
    commits = {f"{commit} with local changes" if is_dirty else commit for commit, is_dirty in states}
    devices = " and ".join(sorted({spec.resources.device for spec in specs})) or "nothing"
    at_commit = f" at commit {', '.join(sorted(commits))}" if commits else ""
    caption = (
        f"Written by `{command}`{at_commit}, run on {devices} "
        f"from a {os.cpu_count()}-core {platform.machine()} machine. Intervals are 95%."
    )
    body = f"{to_markdown(rows).strip()}\n\n{caption}\n"
    text = markers(scale).sub(lambda found: f"{found[1]}{body}{found[2]}", page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")
