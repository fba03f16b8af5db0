"""Decide which stored trials and studies still hold, and say why the others do not."""

import threading
from collections.abc import Iterable
from functools import cached_property

from heliostat.cluster.connection import Cluster
from heliostat.sources.reads.present import BY_TIMES, Fact, Present, facts_of
from heliostat.sources.snapshot import Snapshot, inherited_path
from heliostat.spec.trees import is_within
from heliostat.storage.history import History
from heliostat.storage.loading import true_state
from heliostat.storage.records import CHANGED, AttemptEnd, Code, Reads
from heliostat.storage.studies import StudyStore
from heliostat.storage.trials import StoredAttempt, TrialStore
from heliostat.study.display import Display
from heliostat.study.plan import Plan
from heliostat.study.preflight import worker_answer, worker_placements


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
        self._ends_with_saves: dict[str, AttemptEnd] = {}
        self._finished: dict[str, TrialStore] = {}  # by key
        self._looking = threading.Lock()
        self.launch: str | None = None  # what this launch has computed needs no check

    def newest_study(self) -> StudyStore | None:
        """Return the stored study that this command continues, if any."""
        studies = reversed(self._plan.home.studies(self._plan.key))
        return next((each for each in studies if self._may_join(each) and not self.why_study_is_stale(each)), None)

    def trial(self, key: str) -> TrialStore | None:
        """Return the newest trial under `key` whose reads still hold."""
        return self.finished_under(key) or self.holding(self._plan.home.generations(key))

    def holding(self, generations: list[TrialStore]) -> TrialStore | None:
        """Return the newest of a key's trials whose reads still hold."""
        for trial in reversed(generations):
            frozen = trial.frozen()
            if frozen.is_mixed or self.why_stale_after(frozen, last := frozen.last_attempt()):
                continue
            if last and last.end and last.end.status == "finished":
                trial = self._finished[trial.key] = frozen
            return trial
        return None

    def finished_under(self, key: str) -> TrialStore | None:
        """Return the key's finished trial, if this launch has already found one that holds."""
        return self._finished.get(key)

    def finished(self, trial_id: str) -> TrialStore | None:
        trial = self._finished.get(trial_id.partition("-")[0])
        return trial if trial and trial.id == trial_id else None

    def forget_finished(self) -> None:
        """Look again, after a wait in which another launch may have added newer generations."""
        self._finished.clear()

    def why_again(self, newest: TrialStore) -> str | None:
        """Why a key's newest result does not hold."""
        return "it went on after a change to what it had read" if newest.is_mixed else self.why_stale(newest)

    def why_stale(self, trial: TrialStore) -> str | None:
        return self.why_stale_after(trial, trial.last_attempt())

    def why_stale_after(self, trial: TrialStore, last: StoredAttempt | None) -> str | None:
        if last is None or last.start.launch == self.launch:
            return None
        if last.end is None or (trial.id, last.number) not in self._verdicts:  # one that runs moves on
            reads = trial.reads()
            self._verdicts[trial.id, last.number] = self._why_changed(reads)
            self._outside_reads[trial.id] = [each for each in reads if any(_outside_states(each))]
            if last.end and last.end.saves and last.end.status != "failed":
                self._ends_with_saves[trial.id] = last.end
        return self._verdicts[trial.id, last.number]

    def checked_reads(self, trial: TrialStore) -> list[Reads]:
        """Return, once, the records that `why_stale` loaded for the trial and that reach outside the project."""
        return self._outside_reads.pop(trial.id, [])

    def checked_saves(self, trial: TrialStore) -> AttemptEnd | None:
        """Return, once, the end that `why_stale` loaded for the trial, if it saved or loaded outside the project."""
        return self._ends_with_saves.pop(trial.id, None)

    @property
    def has_looked_outside(self) -> bool:
        """Whether either of those has anything for any trial."""
        return bool(self._ends_with_saves) or any(self._outside_reads.values())

    def why_study_is_stale(self, study: StudyStore, *, with_failures: bool = True) -> str | None:
        """Say what has changed that one of its trials read. A failed trial counts, since it shaped the search."""

        def why(trial_id: str) -> str | None:
            trial = self.finished(trial_id) or self._plan.home.trial(trial_id).frozen()
            return self.why_stale(trial) or (self._why_failure_is_stale(trial) if with_failures else None)

        ids = History.of(study).trial_ids
        for batch in ids[:1], ids[1:]:  # after an edit, the first usually tells
            if reason := next(filter(None, self._plan.home.root.map(why, batch)), None):
                return reason
        return None

    def _may_join(self, study: StudyStore) -> bool:
        """Whether this launch may continue the study. One that is running on other code may yet read what differs."""
        if self._plan.is_opaque and true_state(self._plan.home, study).status == "finished":
            return False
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
            with self._looking:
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
        """Find the facts' present states. A running cluster's workers are asked, since their environment counts."""
        unknown = [each for each in dict.fromkeys(facts) if each not in self._now]
        if not unknown:
            return
        if is_in_project or self._cluster.is_private:
            self._now |= {fact: self._present.state(fact) for fact in unknown}
            return
        import ray

        notice = Display().notice
        placements = worker_placements(self._plan, notice, may_start_node=self._may_start_node) or [{"num_cpus": 0}]
        pending = ray.remote(_states_here).options(**placements[0]).remote(self._shipped_snapshot, unknown)
        self._now |= zip(unknown, worker_answer(pending, "check what stored trials read", notice), strict=True)

    @cached_property
    def _shipped_snapshot(self) -> Snapshot:
        import ray

        return ray.put(self._plan.snapshot)  # type: ignore[return-value]


class RankedReads:
    """What a study's results have read outside the project, to notice a file that changes while the study runs."""

    def __init__(self) -> None:
        self._states: dict[Fact, str] = {}
        self._written: set[str] = set()
        self._edited: set[str] = set()

    def add(self, reads: Reads) -> str | None:
        """Add one result's reads, or return a path that it has seen in another state than an earlier result."""
        self._written.update(reads.written)
        self._edited.update(reads.edited)
        outside = _outside_states(reads)
        for fact, state in outside.items():
            before = self._states.get(fact, state)
            # Two nodes' copies of a file differ in their times, and trials may share files on purpose.
            differs = before != state and fact.name in self._edited and not before.startswith(BY_TIMES)
            if differs and not any(is_within(each, fact.name, "/") for each in self._written):
                return fact.name
        self._states |= {fact: state for fact, state in outside.items() if fact not in self._states}
        return None


def _outside_states(reads: Reads) -> dict[Fact, str]:
    return {fact: state for fact, state in facts_of(reads) if fact.name.startswith("/") and not fact.less}


def _is_in_project(fact: Fact) -> bool:
    return fact.kind not in ("variable", "library", "python") and not fact.name.startswith("/")


def _vagueness(change: str) -> tuple[bool, str]:
    return change.startswith("the folder"), change
