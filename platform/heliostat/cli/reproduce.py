"""`heliostat reproduce`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from heliostat.cli.arguments import Parser, add_option, given_options, output_file
from heliostat.spec.jobs import JobSpec, find_job, shipped_scripts
from heliostat.spec.trees import to_json
from heliostat_base.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from heliostat.claims.running import Outcome

_STYLES = {"holds": "green", "fails": "red", "inconclusive": "yellow", "not run": "dim"}


def reproduce(arguments: Sequence[str]) -> int:
    description = "Run a job's claims. The exit status is 1 if a gated one does not hold."
    parser = Parser("heliostat reproduce", description, example="kcenter")
    parser.add_argument("job", metavar="NAME_OR_PATH|all", help="a shipped job, FILE.py, or all shipped jobs")
    parser.add_argument("--scale", default="default", help="run the claims of this scale, such as paper")
    parser.add_argument("--only", action="append", metavar="ID", help="run just this claim")
    parser.add_argument(
        "--docs",
        type=Path,
        metavar="PAGE",
        help="write the table into this page, or into NAME.md in this folder",
    )
    parser.add_argument("--json", type=output_file, metavar="FILE", help="write the verdicts to this file")
    add_option(parser, "fresh", action="store_true")
    add_option(parser, "max_concurrent", "N", type=int)
    parsed = parser.read(arguments)
    from heliostat.claims import Finding, table
    from heliostat.claims.running import Judge, Outcome, claims_of
    from heliostat.cli.terminal import TerminalDisplay, say
    from heliostat.results import StudyResult
    from heliostat.storage.home import Home
    from heliostat.study.launch import launch
    from heliostat.study.options import Options

    jobs = [find_job(name) for name in (shipped_scripts() if parsed.job == "all" else [parsed.job])]
    declared = {job.name: claims_of(job) for job in jobs}
    everything = [claim for claims in declared.values() for claim in claims]
    if not everything:
        raise UsageError(f"{parsed.job} declares no claims, in its script or in claims/ beside it.")
    for flag, wanted, known in (
        ("--only", parsed.only or [], {claim.id for claim in everything}),
        ("--scale", [parsed.scale], {"default"} | {claim.scale for claim in everything}),
    ):
        if unknown := min(set(wanted) - known, default=None):
            raise UsageError(f"{flag} {unknown} names no claim.{did_you_mean(unknown, known)}")
    if parsed.docs and parsed.only:
        raise UsageError("--docs writes the whole table, so it cannot go with --only.")
    pages = {
        job.name: parsed.docs / f"{job.name}.md" if parsed.docs.is_dir() else parsed.docs for job in jobs if parsed.docs
    }
    for page in pages.values():
        table.check_page(page, parsed.scale)

    def run_claims(job: JobSpec) -> list[Outcome]:
        def run(options: Options) -> StudyResult:
            with TerminalDisplay() as display:
                return launch(job, options, display, command=["heliostat", "reproduce", *arguments])

        judge = Judge(run, given_options(parsed))
        return [
            judge.judge(claim)
            if parsed.only or claim.scale == parsed.scale
            else Outcome(claim, Finding("not run", note=f"It runs with --scale {claim.scale}."))
            for claim in declared[job.name]
            if not parsed.only or claim.id in parsed.only
        ]

    outcomes = {job.name: run_claims(job) for job in jobs}
    for name, of_job in outcomes.items():
        for outcome in of_job:
            _show(name, outcome)
        if name in pages:
            shown = [each for each in of_job if parsed.scale in ("default", each.claim.scale)]
            specs = [Home.open().study(study.id).spec for each in shown for study in each.studies]
            command = f"heliostat reproduce {name}" + ("" if parsed.scale == "default" else f" --scale {parsed.scale}")
            table.write_table(pages[name], parsed.scale, shown, specs, command)
    flat = [(name, outcome) for name, of_job in outcomes.items() for outcome in of_job]
    verdicts = Counter(outcome.finding.verdict for _, outcome in flat)
    say("\n" + ", ".join(f"{verdict}: {number}" for verdict, number in verdicts.items()), "bold")
    if parsed.json:
        parsed.json.write_text(to_json({"claims": [{"job": name, **outcome.to_json()} for name, outcome in flat]}))
    return int(any(outcome.is_failure for _, outcome in flat))


def _show(job: str, outcome: "Outcome") -> None:
    from heliostat.claims.table import measured_text
    from heliostat.cli.terminal import say

    claim, finding = outcome.claim, outcome.finding
    whose = "the paper's" if claim.source == "paper" else "ours"
    kind = f"{whose}, gated" if claim.gated else whose
    say(f"\n{finding.verdict.upper()}  {job}/{claim.id} ({kind}; scale {claim.scale})", _STYLES[finding.verdict])
    say(f"  {claim.statement}")
    details = {
        "setting": claim.setting,
        "measured": measured_text(outcome),
        "required": finding.required,
        "control": finding.control,
        "published": claim.published,
        "note": finding.note,
        "MLflow": " ".join(outcome.run_ids),
    }
    for name, text in details.items():
        if text:
            say(f"  {name:<10} {text}")
