"""Steer a study by a race. Each order and choice is stored before it is acted on."""

import dataclasses
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from heliostat.search.base import Means, Scheduler, Values
from heliostat.search.racing.ledger import Arrival, Order
from heliostat.search.racing.race import Choice, Race
from heliostat.spec.trees import digest
from heliostat.storage.history import History
from heliostat.storage.records import Admitted, Arrived, Chosen, Event, Ordered
from heliostat.storage.studies import StudyStore
from heliostat.study.arrivals import Arrivals
from heliostat.study.plan import Plan
from heliostat.study.race_arrivals import read_arrival
from heliostat.study.race_configs import PickedConfigs, SuggestedConfigs
from heliostat.study.steering import DueTrial
from heliostat.study.supply import TrialSupply
from heliostat_base.errors import UsageError


class RaceSteering:
    """Does for a race what `Steering` does for other schedulers. It begins by replaying what is stored."""

    def __init__(
        self, plan: Plan, study: StudyStore, supply: TrialSupply, on_event: Callable[[], None], arrivals: Arrivals
    ) -> None:
        self._arrivals = arrivals
        self._plan, self._supply, self._on_event = plan, supply, on_event
        self._history = History(study)
        self._objective, self._first_seed = plan.search.objectives[0], plan.search.seeds[0]
        sample = [each.values for each in plan.configs]
        self._race = Race(self._objective, plan.search.budget or 0, plan.budget, sample)
        self._source = (PickedConfigs if plan.search.searcher == "random" else SuggestedConfigs)(plan, self._race)
        self.scheduler = Scheduler()  # the driver asks it only what concerns PBT
        self.capped = False  # by --max-trials
        self._started: set[str] = set()  # the digests of the configs
        self._due: deque[DueTrial] = deque()
        self._replay()

    @property
    def done_count(self) -> int:
        return sum(config.state in ("ended", "pruned") for config in self._history.configs)

    @property
    def spent(self) -> float:
        return self._race.ledger.spent

    def next_trial(self) -> DueTrial | None:
        """Return None if nothing more can be decided until a trial arrives."""
        may_start = True
        while not (self._due or self.capped):
            step = self._race.propose(self._source.left, may_start=may_start)
            if step is None:
                break
            if isinstance(step, Choice):
                self._store(Chosen(leaders=step.leaders, budget=int(step.budget)))
            elif step.number < len(self._history.configs):
                self._place(step)
            elif suggestion := self._source.suggest(step.number):
                self._admit(step, *suggestion)
            else:
                may_start = False
        return self._due.popleft() if self._due else None

    def arrive(self, trial: DueTrial, values: Means | None) -> None:
        """Note that a trial is at its rung or its end with these objectives or, without any, has failed."""
        race, number, stored = self._race, trial.config.number, self._plan.home.trial(trial.id)
        study, yardstick = self._history.study, self._arrivals.yardstick
        arrival = read_arrival(stored, study, self._objective, trial.until, race.ledger.length, yardstick, values)
        cost = race.arrive(number, trial.seed - self._first_seed, arrival)
        is_over = trial.until is None or arrival.has_failed
        event = Arrived(
            number=number,
            seed=trial.seed,
            means={each.name: values[each.name] for each in self._plan.search.objectives} if values else {},
            arrival=dataclasses.asdict(arrival),
            state="ended" if is_over else "waiting" if arrival.is_sound else "pruned",
            cost=cost,
            leaders=race.leaders(),
        )
        self._history.append(event)
        self._on_event()
        self._pass_on(event, trial.until)

    def renew(self, trial: DueTrial) -> DueTrial:
        """Replace a trial that another launch has continued after an edit, so that its result no longer holds here."""
        config = trial.config
        links = [self._supply.newest(config, each) if each.id == trial.id else each for each in config.trials]
        self._history.append(Admitted(number=config.number, values=config.values, config=config.config, trials=links))
        self._on_event()
        return self._as_due(config.number, trial.seed, trial.until)

    def _replay(self) -> None:
        event = None
        for event in self._history.study.events():
            self._take_in(event, is_replay=True)
            self._history.fold(event)
        for order in self._race.ledger.running.values():
            self._due.append(self._as_due(order.number, self._first_seed + order.seed, order.until))
        if (
            isinstance(event, Admitted)
            and event.trials
            and (event.number, self._first_seed) not in self._history.race.purposes
        ):
            self._place(self._race.start_of(event.number))  # the last launch died between the two events
        self._race.forgive()

    def _store(self, event: Event) -> None:
        self._take_in(event, is_replay=False)
        self._history.append(event)
        self._on_event()

    def _take_in(self, event: Event, *, is_replay: bool) -> None:
        """Give an event's news to the race, before it is folded."""
        race, configs = self._race, self._history.configs
        if isinstance(event, Admitted) and event.number == len(configs):
            self._supply.count(event.trials)
            self._started.add(digest(event.config))
            self._source.admit(event, is_replay=is_replay)
        elif isinstance(event, Ordered):
            if event.trial not in configs[event.number].trials:
                self._supply.count([event.trial])
            race.begin(Order(event.number, event.trial.seed - self._first_seed, event.until, event.purpose))
        elif isinstance(event, Arrived):
            seed = event.seed - self._first_seed
            until = race.ledger.running[event.number, seed].until
            race.arrive(event.number, seed, Arrival(**event.arrival))  # type: ignore[arg-type]
            self._pass_on(event, until)
        elif isinstance(event, Chosen):
            race.choose(Choice(event.leaders, event.budget))

    def _pass_on(self, event: Arrived, until: int | None) -> None:
        if event.seed == self._first_seed:
            self._source.hear(event, until)

    def _admit(self, order: Order, grid_index: int, values: Values) -> None:
        """Start a config. A suggestion that is invalid, or that repeats an earlier one, joins without trials."""
        event = Admitted(number=order.number, values=values, config={}, trials=[], grid_index=grid_index)
        resolved = None
        with suppress(UsageError):
            resolved = self._plan.resolver.resolve(values)
        if resolved is None or digest(resolved.config) in self._started:
            self._store(event)
        elif links := self._supply.trials_for(resolved, [self._first_seed], ""):
            self._store(event.model_copy(update={"config": resolved.config, "trials": links}))
            self._place(order)
        else:
            self.capped = True

    def _place(self, order: Order) -> None:
        config, seed = self._history.configs[order.number], self._first_seed + order.seed
        known = [each for each in config.trials if each.seed == seed]
        links = known or self._supply.trials_for(self._plan.resolver.resolve(config.values), [seed], "")
        if not links:
            self.capped = True
            return
        self._store(Ordered(number=order.number, trial=links[0], until=order.until, purpose=order.purpose))
        self._due.append(self._as_due(order.number, seed, order.until))

    def _as_due(self, number: int, seed: int, until: int | None) -> DueTrial:
        config = self._history.configs[number]
        return DueTrial(config, next(each.id for each in config.trials if each.seed == seed), seed, until)
