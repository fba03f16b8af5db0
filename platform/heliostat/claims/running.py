"""Find a job's claims, run their arms as ordinary studies, and judge them."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from heliostat.claims.datasets import Dataset, Unavailable
from heliostat.claims.declaring import Arm, Claim
from heliostat.claims.findings import EveryRun, Finding, centre
from heliostat.results import StudyResult
from heliostat.spec.jobs import JobSpec, import_script
from heliostat.spec.trees import map_leaves
from heliostat.storage.home import Home
from heliostat.study.options import Options
from heliostat_base.errors import InputMissing, NeverFits
from heliostat_base.statistics import Interval


@dataclass(frozen=True)
class Outcome:
    claim: Claim
    finding: Finding
    studies: list[StudyResult] = field(default_factory=list)
    crashed: bool = False

    @property
    def is_failure(self) -> bool:
        broken = self.crashed or any(study.status == "failed" for study in self.studies)
        return broken or (self.claim.gated and self.finding.verdict in ("fails", "inconclusive"))

    @property
    def run_ids(self) -> list[str]:
        """Each study's MLflow run: a sweep's parent run, or a lone trial's own."""
        return [each for study in self.studies if (each := study.run_id or study.trials[0].run_id)]

    def to_json(self) -> dict[str, Any]:
        claim, measured = self.claim, self.finding.measured
        spread = dataclasses.asdict(measured) if isinstance(measured, Interval | EveryRun) else {}
        declared = ("id", "statement", "source", "gated", "scale", "setting", "published")
        return {
            **{name: getattr(claim, name) for name in declared},
            "verdict": self.finding.verdict,
            "measured": None if measured is None else spread or {"mean": centre(measured)},
            "required": self.finding.required,
            "control": self.finding.control,
            "reason" if self.finding.verdict == "not run" else "note": self.finding.note,
            "studies": [study.id for study in self.studies],
            "run_ids": self.run_ids,
        }


def claims_of(job: JobSpec) -> list[Claim]:
    """Return the claims in the job's script, and in the file of the same name in `claims/` beside it."""
    beside = job.script.parent / "claims" / job.script.name
    names = job.function.__globals__ | (vars(import_script(beside, "claims")) if beside.is_file() else {})
    return [each for each in names.values() if isinstance(each, Claim)]


class Judge:
    """Runs each arm once, however many claims share it."""

    def __init__(self, run: Callable[[Options], StudyResult], overrides: dict[str, Any]) -> None:
        self._run, self._overrides = run, overrides
        self._results: dict[Arm, StudyResult] = {}

    def judge(self, claim: Claim) -> Outcome:
        results: dict[str, StudyResult] = {}
        for name, declared in claim.arms.items():
            try:
                arm = declared if isinstance(declared, Arm) else declared(**results)
                result = results[name] = self._result(arm, name)
            except (Unavailable, InputMissing, NeverFits) as reason:
                return Outcome(claim, Finding("not run", note=str(reason)), list(results.values()))
            if result.status == "interrupted":
                raise KeyboardInterrupt
            if result.status != "finished":
                errors = (trial.error for trial in result.trials if trial.status == "failed")
                note = f"The arm {name} did not finish: {next(errors, result.message)}"
                finding = Finding("fails" if result.status == "failed" else "not run", note=note)
                return Outcome(claim, finding, list(results.values()))
        try:
            return Outcome(claim, claim.check(**results), list(results.values()))
        except Exception as error:  # one faulty check must not cost the other verdicts
            finding = Finding("fails", note=f"Its check raised {type(error).__name__}: {error}")
            return Outcome(claim, finding, list(results.values()), crashed=True)

    def _result(self, arm: Arm, name: str) -> StudyResult:
        if arm not in self._results:
            home = Home.open(self._overrides.get("home"))
            values = map_leaves(
                arm.options.get("values", {}),
                lambda _, leaf: str(leaf.locate(home)) if isinstance(leaf, Dataset) else leaf,
            )
            options = {"name": f"claim arm {name}", **arm.options, **self._overrides, "values": values}
            self._results[arm] = self._run(Options.checked(**options))
        return self._results[arm]
