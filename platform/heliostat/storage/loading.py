"""Read trials and studies from a home as results, with the status that they really have."""

import math
import statistics
import time
from dataclasses import replace

from heliostat.results import ConfigResult, RaceResult, Score, Spending, StudyResult, TrialResult, TrialStatus
from heliostat.spec.objective import missing_objective
from heliostat.spec.purposes import PURPOSES
from heliostat.spec.space import Space
from heliostat.spec.trees import flatten, label
from heliostat.storage.history import ConfigState, History, RaceState
from heliostat.storage.home import Home, run_ids
from heliostat.storage.leases import is_alive
from heliostat.storage.outputs import artifact_place, checkpoint_place, local_path, output_place, written_file
from heliostat.storage.records import Progress, Reads, StudySpec, StudyState, TrialLink
from heliostat.storage.studies import StudyStore
from heliostat.storage.trials import StoredAttempt, TrialStore


def space_of(spec: StudySpec) -> Space:
    return Space.from_json(spec.fixed, spec.grid, spec.sampled, spec.zipped, spec.conditions)


def true_state(home: Home, study: StudyStore) -> StudyState:
    """Return the study's stored state, with `interrupted` in place of `running` if its launch has died."""
    state = study.state() or StudyState(status="running", launch="none", updated_at=study.spec.created_at)
    if state.status == "running" and not is_alive(home, state.launch):
        state = study.state() or state  # it may have ended in good order just now
        if state.status == "running":
            return state.model_copy(update={"status": "interrupted", "message": "Its launch died."})
    return state


def _last_values(trial: TrialStore, last: StoredAttempt | None, live: bool) -> tuple[int | None, dict[str, float]]:
    if last is None:
        return None, {}
    if last.end and last.end.metrics:
        return last.end.step, last.end.metrics
    if live and (progress := trial.progress(last.number)):
        return progress.step, progress.metrics
    curves = trial.curves()
    step = max((int(curve.steps[-1]) for curve in curves.values()), default=None)
    return step, {name: float(curve.values[-1]) for name, curve in curves.items()}


def _status(ended: str | None, diverged: bool, stopped: bool, state: StudyState) -> TrialStatus:
    if ended == "failed":
        return "failed"
    if ended == "finished":
        return "diverged" if diverged else "finished"
    if stopped:
        return "diverged" if diverged else "pruned"
    return "paused" if state.status == "running" else "interrupted"


def _as_left(attempts: list[StoredAttempt], state: StudyState) -> int | None:
    """Return the number of the last attempt that belongs to a study, or None if no later one exists.

    A later study may continue the trial after an edit. What comes of that does not belong beside this one's results.
    """
    later = [
        each for each in attempts if each.start.launch != state.launch and each.start.started_at > state.updated_at
    ]
    return later[-1].number - 1 if later and state.status != "running" else None


def load_trial(
    home: Home,
    link: TrialLink,
    config: ConfigState,
    spec: StudySpec,
    state: StudyState,
    stops: set[str],
    *,
    as_left: bool = False,
    frozen: TrialStore | None = None,
) -> TrialResult:
    """Load a trial for one study, which decides whether it is `pruned`, `diverged`, `reused` or lacks its goal."""
    trial = frozen or home.trial(link.id).frozen()
    attempts = list(trial.attempts())
    if as_left and (newest := _as_left(attempts, state)) is not None:
        trial = replace(trial, newest_attempt=newest)
        attempts = [each for each in attempts if each.number <= newest]
    last = next(iter(attempts), None)
    end = last.end if last else None
    live = bool(last and end is None and is_alive(home, last.start.launch))
    step, metrics = _last_values(trial, last, live)
    scores = _scores(trial, spec, metrics, end.steps if end else {}, step)
    diverged = any(not math.isfinite(each.value) for each in scores.values())
    is_stopped = config.state == "pruned" or trial.id in stops
    status = "running" if live else _status(end.status if end else None, diverged, is_stopped, state)
    progress = trial.progress(last.number) if last and live else None
    objective = spec.search.objectives[0]
    omission = missing_objective(spec.search.objectives, metrics) if end and end.status == "finished" else None
    budget = flatten(config.config).get(spec.budget)
    budget = budget if type(budget) is int else None
    later = replace(trial, folder=home.trial(link.id).folder)  # for what is read only when asked for
    return TrialResult(
        id=trial.id,
        config=config.config,
        seed=link.seed,
        status="failed" if omission else status,
        metrics=metrics,
        name=label({**config.values, "seed": link.seed}),
        reused=bool(last and end and end.status == "finished" and last.start.launch != state.launch),
        run_id=next(reversed(run_ids(trial)), None),
        step=step,
        seconds=sum(each.end.seconds for each in attempts if each.end)
        + (time.time() - progress.started_at if progress else 0),
        attempts=len(attempts),
        error=omission or (end.error if end else None),
        traceback=end.traceback if end else None,
        bad_input=bool(omission or (end and end.bad_input)),
        budget=budget,
        scores=scores,
        seconds_left=_seconds_left(progress, budget) if progress else None,
        extends=trial.spec.extends if spec.lineage else None,
        checkpoint=lambda: local_path(
            later, checkpoint_place(later, objective, scores.get(objective.name, Score(0, None)).step)
        ),
        rests_on=lambda: _rests_on(later),
        curves=later.curves,
        artifact_names=lambda: list(later.artifacts.files()),
        artifact=lambda name: local_path(later, output_place(later, name)),
        file_names=lambda: list(later.kept_files()),
        file=lambda name: written_file(later, name),
    )


def _scores(
    trial: TrialStore, spec: StudySpec, metrics: dict[str, float], steps: dict[str, int], step: int | None
) -> dict[str, Score]:
    objectives = [each for each in spec.search.objectives if each.name in metrics]
    curves = trial.curves() if any(each.best for each in objectives) else {}
    return {
        each.name: Score.best_of(each, curves[each.name])
        if each.best and each.name in curves
        else Score(metrics[each.name], steps.get(each.name, step))
        for each in objectives
    }


def _seconds_left(progress: Progress, budget: int | None) -> float | None:
    """Return the time that a running attempt's remaining steps take at its speed so far."""
    step, last = (progress.pace.step, progress.pace.last_step) if progress.pace else (progress.step, budget)
    first = progress.first_logged
    if step is None or last is None or first is None or step <= first[0]:
        return None
    seconds_per_step = (progress.active_at - first[1]) / (step - first[0])
    return max(0.0, seconds_per_step * (last - step) - (time.time() - progress.active_at))


def _rests_on(trial: TrialStore) -> dict[str, dict[str, str]]:
    code, inputs = trial.spec.code, trial.spec.inputs
    of_version_1 = {"code": {"the source": code.snapshot}, "library": code.libraries}
    states = Reads.joined(trial.reads()).states or of_version_1
    return states | {"input": {name: each.digest for name, each in inputs.items()}}


def load_result(home: Home, study: StudyStore) -> StudyResult:
    spec, state = study.spec, true_state(home, study)
    # A searcher may suggest one config twice. It is still one config.
    distinct: dict[tuple[str, ...], ConfigState] = {}
    history, stops = History.of(study), study.stops()
    for config in history.configs:
        distinct.setdefault(tuple(link.id for link in config.trials), config)

    def load(config: ConfigState) -> ConfigResult:
        trials = [load_trial(home, link, config, spec, state, stops, as_left=True) for link in config.trials]
        started = [each for each in trials if each.attempts]  # a program can be pruned before all its seeds have begun
        return ConfigResult(config.values, config.config, started if started and config.state == "pruned" else trials)

    searched = [each for each in distinct.values() if each.trials and not each.confirming]
    configs = dict(zip((each.number for each in searched), home.root.map(load, searched), strict=True))
    configs = _with_usual_times(configs) if state.status == "running" else configs
    result = StudyResult(
        id=study.id,
        job=spec.job,
        status=state.status,
        objectives=spec.search.objectives,
        configs=list(configs.values()),
        name=spec.name,
        swept=space_of(spec).swept,
        leaders=[load(each) for each in distinct.values() if each.trials and each.confirming],
        command=spec.command,
        created_at=spec.created_at,
        planned_trials=spec.planned_trials,
        run_id=next(reversed(run_ids(study)), None),
        message=state.message,
        conclusion=state.conclusion,
        artifact_names=lambda: list(study.artifacts.files()),
        artifact=lambda name: local_path(study, artifact_place(study, name)),
        search=spec.search.model_dump(exclude={"objectives"}, exclude_none=True) | {"seeds": len(spec.search.seeds)},
        extends=spec.lineage.study if spec.lineage else None,
    )
    return _as_race(result, configs, history.race, spec.search.budget) if spec.search.budget else result


def _with_usual_times(configs: dict[int, ConfigResult]) -> dict[int, ConfigResult]:
    """Where a running trial's own steps do not tell its time left, take that from the trials that have finished."""
    times = [trial.seconds for each in configs.values() for trial in each.trials if trial.status == "finished"]

    def estimated(trial: TrialResult) -> TrialResult:
        is_unknown = times and trial.status == "running" and trial.seconds_left is None
        return replace(trial, seconds_left=max(0.0, statistics.median(times) - trial.seconds)) if is_unknown else trial

    return {number: replace(each, trials=list(map(estimated, each.trials))) for number, each in configs.items()}


def _as_race(result: StudyResult, configs: dict[int, ConfigResult], race: RaceState, budget: int) -> StudyResult:
    """Set apart the winner's fresh seeds, and the further seeds that have no result yet."""
    searched, fresh, unfinished = {}, list[TrialResult](), list[TrialResult]()
    for number, config in configs.items():
        kept = config.trials[:1]
        for trial in config.trials[1:]:
            if trial.status not in ("finished", "diverged", "failed"):
                unfinished.append(trial)
            else:
                (fresh if trial.seed in race.fresh_seeds else kept).append(trial)
        searched[number] = replace(config, trials=kept)
    leaders = [searched[number] for number in race.leaders]
    spending = [
        Spending(
            purpose,
            configs=len({number for paid_for, number, _ in race.costs if paid_for == purpose}),
            cost=sum(cost for paid_for, _, cost in race.costs if paid_for == purpose),
        )
        for purpose in PURPOSES
    ]
    summary = RaceResult(
        objective=result.objectives[0],
        budget=max(budget, race.choice.budget if race.choice else 0),
        spending=spending,
        leaders=leaders,
        is_decided=race.choice is not None,
        fresh=replace(leaders[0], trials=fresh) if fresh else None,
        unfinished=unfinished,
    )
    reruns = [summary.fresh] if summary.fresh else []
    return replace(result, configs=list(searched.values()), leaders=reruns, race=summary)
