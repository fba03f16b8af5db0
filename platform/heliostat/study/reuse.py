"""Decide which stored trials and studies still hold, and say why the others do not."""

from collections.abc import Iterable
from functools import cached_property

from heliostat.cluster.connection import Cluster
from heliostat.sources.present import BY_TIMES, Fact, Present, facts_of
from heliostat.sources.snapshot import Snapshot
from heliostat.storage.loading import true_state
from heliostat.storage.records import CHANGED, Code, Reads
from heliostat.storage.studies import Roster, StudyStore
from heliostat.storage.trials import Attempt, TrialStore
from heliostat.study.plan import Plan
from heliostat.study.preflight import worker_placements
from heliostat.trial.environment import inherited_path


def _states_here(snapshot: Snapshot, facts: list[Fact]) -> list[str]:
    return list(map(Present(snapshot, inherited_path()).state, facts))


class Reuse:
    """One launch's view of the home. `may_start_node` is false where nothing is going to run."""

    def __init__(self, plan: Plan, cluster: Cluster, *, may_start_node: bool = True) -> None:
        self._plan, self._cluster, self._may_start_node = plan, cluster, may_start_node
        self._present = Present(plan.snapshot, inherited_path())
        self._now: dict[Fact, str] = {}
        self._verdicts: dict[tuple[str, int], str | None] = {}
        self._outside_reads: dict[str, list[Reads]] = {}
        self._ranked: dict[Fact, str] = {}  # what the results so far have read outside the project
        self._written: set[str] = set()
        self._edited: set[str] = set()
        self.launch: str | None = None  # what this launch has computed needs no check

    def newest_study(self) -> StudyStore | None:
        """The one that the command continues."""
        studies = reversed(self._plan.home.studies(self._plan.key))
        return next((each for each in studies if self._may_join(each) and not self.why_study_is_stale(each)), None)

    def trial(self, key: str) -> TrialStore | None:
        """The newest generation that still holds."""
        generations = reversed(self._plan.home.generations(key))
        return next((each for each in generations if not each.is_mixed and not self.why_stale(each)), None)

    def why_again(self, key: str) -> str | None:
        """Why the key's newest result does not hold. None if it has none."""
        newest = next(reversed(self._plan.home.generations(key)), None)
        if newest is None:
            return None
        return "it went on after a change to what it had read" if newest.is_mixed else self.why_stale(newest)

    def why_stale(self, trial: TrialStore) -> str | None:
        return self.why_stale_after(trial, trial.last_attempt())

    def why_stale_after(self, trial: TrialStore, last: Attempt | None) -> str | None:
        if last is None or last.start.launch == self.launch:
            return None
        if last.end is None or (trial.id, last.number) not in self._verdicts:  # one that runs moves on
            reads = trial.reads()
            self._verdicts[trial.id, last.number] = self._why_changed(reads)
            self._outside_reads[trial.id] = [each for each in reads if any(_outside_states(each))]
        return self._verdicts[trial.id, last.number]

    def checked_reads(self, trial: TrialStore) -> list[Reads]:
        """Those that `why_stale` has loaded, as far as they reach outside the project. Each is given out once."""
        return self._outside_reads.pop(trial.id, [])

    def why_study_is_stale(self, study: StudyStore, *, with_failures: bool = True) -> str | None:
        """A failure shapes a search too, so the study that a mended fault has shaped is not continued."""
        for member in (each for entry in Roster(study).update() for each in entry.members):
            trial = self._plan.home.trial(member.trial)
            if reason := self.why_stale(trial) or (with_failures and self._why_failure_is_stale(trial)):
                return reason
        return None

    def admit(self, reads: Reads) -> str | None:
        """Add a result's reads to the ranking's. Returns a path that two results have seen in different states."""
        self._written.update(reads.written)
        self._edited.update(reads.edited)
        outside = _outside_states(reads)
        for fact, state in outside.items():
            before = self._ranked.get(fact, state)
            # Two nodes' copies of a file differ in their times, and trials may share files on purpose.
            if before != state and fact.name in self._edited and not before.startswith(BY_TIMES):  # noqa: SIM102
                if not any(f"{each}/".startswith(f"{fact.name}/") for each in self._written):
                    return fact.name
        self._ranked |= {fact: state for fact, state in outside.items() if fact not in self._ranked}
        return None

    def _may_join(self, study: StudyStore) -> bool:
        """A study that is running has yet to show what it reads, so other code does not wait for it."""
        is_same_code = self._plan.code.runs_like(study.spec.code)
        state = None if is_same_code else true_state(self._plan.home, study)
        return not study.is_mixed and not (state and state.status == "running" and state.launch != "none")

    def _why_failure_is_stale(self, trial: TrialStore) -> str | None:
        last = trial.last_attempt()
        if not (last and last.end and last.end.status == "failed"):
            return None
        return self._why_changed([last.end.reads]) if last.end.reads else self._why_other_code(last.start.code)

    def _why_other_code(self, code: Code) -> str | None:
        return None if self._plan.code.runs_like(code) else "the code has changed"

    def _why_changed(self, records: Iterable[Reads]) -> str | None:
        then = [each for reads in records for each in facts_of(reads)]
        # The project first: it costs nothing to ask, and is what a user has most likely edited.
        for is_in_project in True, False:
            states = [(fact, state) for fact, state in then if _is_in_project(fact) == is_in_project]
            self._look([fact for fact, state in states if state != CHANGED], is_in_project)
            changes = (
                fact.change(state, self._now.get(fact, "")) for fact, state in states if self._differs(fact, state)
            )
            if change := min(changes, key=_vagueness, default=None):
                return change
        return None

    def _differs(self, fact: Fact, state: str) -> bool:
        return state == CHANGED or self._now[fact] != state

    def _look(self, facts: list[Fact], is_in_project: bool) -> None:
        """Workers of a running cluster have its environment, libraries and disks, and not this process's."""
        unknown = [each for each in dict.fromkeys(facts) if each not in self._now]
        if not unknown:
            return
        if is_in_project or self._cluster.is_private:
            self._now |= {fact: self._present.state(fact) for fact in unknown}
            return
        import ray

        placements = worker_placements(self._plan, may_start_node=self._may_start_node) or [{"num_cpus": 0}]
        pending = ray.remote(_states_here).options(**placements[0]).remote(self._shipped_snapshot, unknown)
        self._now |= zip(unknown, ray.get(pending), strict=True)

    @cached_property
    def _shipped_snapshot(self) -> Snapshot:
        import ray

        return ray.put(self._plan.snapshot)  # type: ignore[return-value]


def _outside_states(reads: Reads) -> dict[Fact, str]:
    return {fact: state for fact, state in facts_of(reads) if fact.name.startswith("/") and not fact.less}


def _is_in_project(fact: Fact) -> bool:
    return fact.kind not in ("variable", "library", "python") and not fact.name.startswith("/")


def _vagueness(change: str) -> tuple[bool, str]:
    return change.startswith("the folder"), change
