"""For PBT: name the checkpoints that a config's trials take over from their donor's."""

from heliostat.search.base import Decision, Scheduler
from heliostat.storage.history import ConfigState
from heliostat.storage.records import Checkpoint, Decided
from heliostat.study.plan import Plan
from heliostat_base.errors import UsageError


def with_handover(decision: Decision, plan: Plan, configs: list[ConfigState], scheduler: Scheduler) -> Decided:
    """Pair each seed with the donor's same seed, at the checkpoints that both stand at now."""
    own = _standing(plan, configs[decision.number])
    theirs = [] if decision.donor is None else _standing(plan, configs[decision.donor])
    # Checkpoints may be further apart than rungs, and each generation must train.
    until = scheduler.rung_after(max(each.step for each in own + theirs)) if own else None
    if not (own and theirs and decision.values and decision.donor is not None):
        return Decided(number=decision.number, action="run", until=until)
    try:
        resolved = plan.resolver.resolve(decision.values)
    except UsageError:  # the perturbed values are invalid
        resolved = plan.resolver.resolve(configs[decision.donor].values)
    return Decided(
        number=decision.number,
        action="run",
        until=until,
        donor=decision.donor,
        values=resolved.values,
        config=resolved.config,
        handover={mine.trial: (mine.name, donated) for mine, donated in zip(own, theirs, strict=True)},
    )


def _standing(plan: Plan, config: ConfigState) -> list[Checkpoint]:
    """Return the checkpoints that the config's trials wait at, or none if they have run to their end."""
    trials = [plan.home.trial(link.id) for link in config.trials]
    checkpoints = list(filter(None, (trial.newest_checkpoint() for trial in trials)))
    if len(checkpoints) < len(trials):
        raise UsageError(f"PBT copies checkpoints, and the job {plan.job.name} saved none.")
    return [] if any(trial.is_finished() for trial in trials) else checkpoints
