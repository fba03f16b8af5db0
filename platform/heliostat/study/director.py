"""Decide which configs a study tries and how far, storing each suggestion and decision before acting on it."""

import math
import time
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from heliostat.search.pbt import PopulationBasedTraining
from heliostat.search.strategy import Means, Scheduler, Suggester, Values
from heliostat.spec.trees import label
from heliostat.storage.leases import Launch
from heliostat.storage.loading import load_result
from heliostat.storage.records import (
    Admitted,
    Checkpoint,
    Decision,
    Event,
    Member,
    Released,
    Reported,
    TrialSpec,
)
from heliostat.storage.studies import StudyStore
from heliostat.storage.trials import TrialStore
from heliostat.study.plan import Plan, Point
from heliostat.study.reuse import Reuse
from heliostat_base.errors import UsageError

CONFIRMED_LEADERS = 3


@dataclass
class Candidate:
    """One config with all its seeds."""

    number: int
    values: Values
    members: list[Member]
    confirming: bool
    until: int | None = None
    state: Literal["running", "waiting", "pruned", "ended"] = "running"
    in_search: bool = True  # whether the searcher and scheduler still expect news of it
    donor: int | None = None
    handover: dict[str, tuple[str, Checkpoint]] = field(default_factory=dict)
    arrivals: dict[str, Means | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Task:
    """Bring one trial to its candidate's next rung, or to its end."""

    candidate: Candidate
    member: Member

    @property
    def name(self) -> str:
        return label({**self.candidate.values, "seed": self.member.seed})


def _strategy(plan: Plan) -> tuple[Suggester, Scheduler]:
    search, suggester, scheduler = plan.search, Suggester([values for values, _ in plan.points]), Scheduler()
    if search.searcher != "random":
        from heliostat.search.searchers import TuneSuggester

        suggester = TuneSuggester(plan.options.search, plan.space, search.samples, search.objectives)
    if plan.budget:
        rung = plan.first_rung
        if search.scheduler == "pbt":
            return suggester, PopulationBasedTraining(plan.space, search.objectives[0], rung, plan.budget)
        from heliostat.search.schedulers import TuneScheduler

        scheduler = TuneScheduler(plan.options.scheduler, search.objectives, rung, plan.budget, len(plan.points))
    return suggester, scheduler


class Director:
    def __init__(
        self, plan: Plan, study: StudyStore, launch: Launch, reuse: Reuse, on_event: Callable[[], None]
    ) -> None:
        self._reuse = reuse
        self._plan, self._study, self._launch, self._on_event = plan, study, launch, on_event
        self._suggester, self.scheduler = _strategy(plan)
        self.candidates: list[Candidate] = []
        self.capped = False
        self._tasks: deque[Task] = deque()
        self._running: set[int] = set()
        self._events = self._computed_trials = 0
        self._new_generations: dict[str, TrialStore] = {}
        self._confirmed = False
        self._replay()

    def next_task(self) -> Task | None:
        while self.scheduler.admits_all_first and self._admit_next():
            pass
        while not self._tasks:
            if not (self._admit_next() or self._release() or self._admit_leaders()):
                return None
        return self._tasks.popleft()

    def arrive(self, task: Task, values: Means | None) -> None:
        """The trial is at its rung or its end with these objectives, or it failed."""
        candidate = task.candidate
        candidate.arrivals[task.member.trial] = values
        if len(candidate.arrivals) < len(candidate.members):
            return
        arrived = [each or {} for each in candidate.arrivals.values()]
        means = {
            # Sorted, so that the order in which seeds arrive cannot change the last digit.
            objective.name: sum(sorted(each.get(objective.name, math.nan) for each in arrived)) / len(arrived)
            for objective in self._plan.search.objectives
        }
        failed = None in candidate.arrivals.values()
        report = Reported(candidate=candidate.number, step=candidate.until, means=means, failed=failed)
        decisions = [self._with_handover(decision) for decision in self._take_report(report)]
        self._store(report.model_copy(update={"decisions": decisions}))
        self._enact(decisions)

    def renew(self, task: Task) -> Task:
        """Another launch has taken the task's trial on after an edit, so this study needs one of its own."""
        candidate, member = task.candidate, self._newest_generation(task.candidate, task.member)
        self._replace_members(candidate, [member if each == task.member else each for each in candidate.members])
        return Task(candidate, member)

    def _replace_members(self, candidate: Candidate, members: list[Member]) -> None:
        if members != candidate.members:
            config = self._plan.resolver.resolve(candidate.values).config
            self._admit(Admitted(candidate=candidate.number, values=candidate.values, config=config, members=members))

    def _replay(self) -> None:
        for event in self._study.events():
            self._events += 1
            if isinstance(event, Admitted):
                if event.candidate == len(self.candidates) and not event.confirming:
                    self._suggester.replay(event.candidate, event.stream, event.values)
                self._take_admission(event)
                continue
            # The scheduler only catches up here: the stored decisions are the ones that count.
            self._take_report(event) if isinstance(event, Reported) else self.scheduler.release()
            self._enact(event.decisions)
        self._tasks.clear()
        for candidate in self.candidates:
            members = [self._newest_generation(candidate, member) for member in candidate.members]
            self._replace_members(candidate, members)
            unfinished = (member for member in members if not self._plan.home.trial(member.trial).is_finished())
            if candidate.state == "running" or (candidate.state == "ended" and any(unfinished)):
                # A candidate that failed gets another chance, though the search has moved on.
                self._start(candidate, candidate.until if candidate.state == "running" else None)

    def _store(self, event: Event) -> None:
        self._study.append(self._events, event)
        self._events += 1
        self._on_event()

    def _admit_next(self) -> bool:
        if self._suggester.exhausted or self.capped:
            return False
        suggestion = self._suggester.suggest(len(self.candidates))
        return suggestion is not None and self._admit_config(*suggestion, self._plan.search.seeds, confirming=False)

    def _admit_leaders(self) -> bool:
        search = self._plan.search
        if not search.confirm or self._confirmed or self._running or self.capped:
            return False
        self._confirmed = True
        result = load_result(self._plan.home, self._study)
        leaders = [config for config in result.ranking if result.is_complete(config)][:CONFIRMED_LEADERS]
        seeds = list(range(search.seeds[-1] + 1, search.seeds[-1] + 1 + search.confirm))
        admitted = [candidate.values for candidate in self.candidates if candidate.confirming]
        for leader in leaders if len(leaders) > 1 else []:
            if leader.values not in admitted and len(admitted) < CONFIRMED_LEADERS and not self.capped:
                admitted.append(leader.values)
                self._admit_config(0, leader.values, seeds, confirming=True)
        return True

    def _admit_config(self, stream: int, values: Values, seeds: list[int], confirming: bool) -> bool:
        number = len(self.candidates)
        try:
            point = self._plan.resolver.resolve(values)
        except UsageError:  # a searcher's point that the config refuses; listed points were checked before
            self._admit(Admitted(candidate=number, values=values, config={}, members=[], stream=stream))
            return True
        history = f"{self._study.spec.uid}/{number}" if self.scheduler.has_history else ""
        keys = {seed: self._plan.trial_key(point, seed, history) for seed in seeds}
        with self._launch.holding("new-trials"):
            existing = {seed: self._reusable(key) for seed, key in keys.items()}
            finished = {seed for seed, trial in existing.items() if trial and trial.is_finished()}
            if self._computed_trials + len(seeds) - len(finished) > (self._plan.options.max_trials or math.inf):
                self.capped = True
                return False
            trials = {seed: existing[seed] or self._create(keys[seed], values, point, seed) for seed in seeds}
        members = [Member(trial=trial.id, seed=seed, was_finished=seed in finished) for seed, trial in trials.items()]
        self._admit(
            Admitted(
                candidate=number,
                values=values,
                config=point.config,
                members=members,
                stream=stream,
                confirming=confirming,
            )
        )
        return True

    def _admit(self, event: Admitted) -> None:
        self._store(event)
        self._take_admission(event)

    def _take_admission(self, event: Admitted) -> None:
        if event.candidate < len(self.candidates):
            self.candidates[event.candidate].members = event.members
            return
        candidate = Candidate(event.candidate, event.values, event.members, event.confirming)
        candidate.in_search = not event.confirming
        self.candidates.append(candidate)
        if not event.members:
            candidate.state, candidate.in_search = "ended", False
            self._suggester.close(candidate.number, "failed", {})
            return
        self._computed_trials += sum(not member.was_finished for member in event.members)
        self._new_generations |= {
            each.trial.partition("-")[0]: self._plan.home.trial(each.trial) for each in event.members
        }
        self._start(candidate, self.scheduler.add(candidate.number, candidate.values) if candidate.in_search else None)

    def _reusable(self, key: str) -> TrialStore | None:
        if self._study.spec.fresh:
            return self._new_generations.get(key)
        return self._reuse.trial(key)

    def _newest_generation(self, candidate: Candidate, member: Member) -> Member:
        """A later `--fresh` result is the one reused from then on, and one that no longer holds is not."""
        if self._study.is_mixed:
            return member
        key = member.trial.partition("-")[0]
        newest = self._reuse.trial(key)
        if newest is None:
            with self._launch.holding("new-trials"):
                newest = self._create(key, candidate.values, self._plan.resolver.resolve(candidate.values), member.seed)
        return member.model_copy(update={"trial": newest.id})

    def _create(self, key: str, values: Values, point: Point, seed: int) -> TrialStore:
        plan = self._plan
        trial = plan.home.trial(f"{key}-{len(plan.home.generations(key)) + 1}")
        spec = TrialSpec(
            uid=uuid.uuid4().hex,
            job=plan.job.name,
            name=label({**values, "seed": seed}),
            config=point.config,
            secrets=sorted({*plan.resolver.secrets, *point.guessed_secrets}),
            seed=seed,
            device=plan.resources.device,
            inputs=point.inputs,
            code=plan.code,
            objectives=plan.search.objectives,
            created_at=time.time(),
        )
        trial.folder.save("trial.json", spec)
        return trial

    def _start(self, candidate: Candidate, until: int | None) -> None:
        candidate.state, candidate.until, candidate.arrivals = "running", until, {}
        self._running.add(candidate.number)
        self._tasks += (Task(candidate, member) for member in candidate.members)

    def _take_report(self, report: Reported) -> list[Decision]:
        candidate = self.candidates[report.candidate]
        self._running.discard(candidate.number)
        if report.step is not None and not report.failed:
            candidate.state = "waiting"
            self._suggester.report(candidate.number, report.step, report.means)
            return self.scheduler.report(candidate.number, report.step, report.means)
        candidate.state = "ended"
        if not candidate.in_search:
            return []
        candidate.in_search = False
        self._suggester.close(candidate.number, "failed" if report.failed else "complete", report.means)
        return self.scheduler.close(candidate.number, None if report.failed else report.means)

    def _release(self) -> bool:
        if self._running or not any(candidate.state == "waiting" for candidate in self.candidates):
            return False
        decisions = self.scheduler.release()
        self._store(Released(decisions=decisions))
        self._enact(decisions)
        return bool(decisions)

    def _enact(self, decisions: list[Decision]) -> None:
        # Promoted candidates go first: a finished config is worth more than one more started.
        queued, self._tasks = self._tasks, deque()
        for decision in decisions:
            candidate = self.candidates[decision.candidate]
            if candidate.state != "waiting":
                continue
            if decision.action == "prune":
                candidate.state, candidate.in_search = "pruned", False
                self._suggester.close(candidate.number, "pruned", {})
            else:
                candidate.values = decision.values or candidate.values
                self.scheduler.changed(candidate.number, candidate.values)
                candidate.donor, candidate.handover = decision.donor, decision.handover
                self._start(candidate, decision.until)
        queued.extendleft(reversed(self._tasks))
        self._tasks = queued

    def _with_handover(self, decision: Decision) -> Decision:
        """For PBT: pair each seed with the donor's same seed, at the checkpoints that both stand at now."""
        if not self.scheduler.has_history:
            return decision
        own = self._standing(decision.candidate)
        theirs = self._standing(decision.donor) if decision.donor is not None else None
        # Checkpoints may be further apart than rungs, and each generation must train.
        until = self.scheduler.rung_after(max(each.step for each in [*own, *(theirs or [])])) if own else None
        if not (own and theirs and decision.values and decision.donor is not None):
            return Decision(candidate=decision.candidate, action="run", until=until)
        handover = {mine.trial: (mine.name, donated) for mine, donated in zip(own, theirs, strict=True)}
        values = decision.values
        try:
            point = self._plan.resolver.resolve(values)
        except UsageError:  # the perturbation went where the config may not
            point = self._plan.resolver.resolve(values := self.candidates[decision.donor].values)
        update: dict[str, Any] = {"until": until, "handover": handover, "values": values, "config": point.config}
        return decision.model_copy(update=update)

    def _standing(self, candidate: int) -> list[Checkpoint]:
        """The checkpoints that its seeds wait at. Empty if they have run to their end."""
        trials = [self._plan.home.trial(member.trial) for member in self.candidates[candidate].members]
        checkpoints = [checkpoint for trial in trials if (checkpoint := trial.newest_checkpoint())]
        if len(checkpoints) < len(trials):
            raise UsageError(f"PBT copies checkpoints, and the job {self._plan.job.name} saved none.")
        return [] if any(trial.is_finished() for trial in trials) else checkpoints
