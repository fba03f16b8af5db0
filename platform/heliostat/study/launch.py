"""Run a study from start to end."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from heliostat.cluster.connection import Cluster
from heliostat.results import Conclusion, StudyResult
from heliostat.spec.jobs import Job
from heliostat.spec.redaction import mask_uris, split_secrets
from heliostat.storage.leases import Launch, pause_before_retry
from heliostat.storage.loading import load_result, true_state
from heliostat.storage.studies import StudyStore
from heliostat.study.concluding import draw_conclusion, follow_up
from heliostat.study.dispatcher import Dispatcher, Halt, check_worker_count
from heliostat.study.display import Display
from heliostat.study.options import Options
from heliostat.study.outlook import Outlook
from heliostat.study.pinning import digest_without_hidden, stage
from heliostat.study.plan import Plan, Stored, make_plan
from heliostat.study.preflight import check_workers
from heliostat.study.reuse import Reuse
from heliostat.study.spec import spec_of
from heliostat.tracking.writer import BackgroundWriter
from heliostat.trial.abandoned import put_away_abandoned
from heliostat.trial.channel import VARIABLE as ATTEMPT_VARIABLE
from heliostat.trial.leg import Context
from heliostat_base.errors import StorageError, UsageError


def launch(
    job: Job,
    options: Options,
    display: Display | None = None,
    *,
    command: Sequence[str] = (),
    stored: Stored | None = None,
) -> StudyResult:
    """Runs the study, and those that its conclusion leads to. Returns the last."""
    if ATTEMPT_VARIABLE in os.environ:
        raise UsageError('A trial cannot launch a study. Put the launch under `if __name__ == "__main__":`.')
    display = display or Display()
    with Cluster(ignore_running=options.debug) as cluster:
        while True:
            result, conclusion = _launch_one(job, options, cluster, display, command, stored)
            following = None if stored else follow_up(options, conclusion)
            if following is None:
                return result
            display.notice(str(result.conclusion))
            options = following


def _launch_one(
    job: Job, options: Options, cluster: Cluster, display: Display, command: Sequence[str], stored: Stored | None
) -> tuple[StudyResult, Conclusion | None]:
    plan = make_plan(job, options, cluster, stored)
    study_id = stored.study_id if stored else None
    if stored:
        _compare_with_stored(plan, stored, display)
    reuse = Reuse(plan, cluster)
    if stored and study_id:
        _check_reads(plan.home.study(study_id), stored, reuse, display)
    outlook = Outlook.of(plan, reuse, plan.home.study(study_id) if study_id else None)
    for notice in outlook.notices():
        display.notice(notice)
    known = outlook.known
    unfinished = [trial for trial in known if not trial.is_finished()]
    for trial in unfinished:
        check_worker_count(trial.newest_checkpoint(), plan.resources.workers)
    is_all_done = not unfinished and len(known) >= plan.planned_trials
    unseen = [] if is_all_done else check_workers(plan, cluster, display.notice)
    plan.home.create()
    try:
        for pinned in unseen:
            display.notice(f"Copying {pinned.source} to the home, for workers that cannot see it.")
            stage(plan.home, pinned)
        with Launch(plan.home) as presence:
            put_away_abandoned(plan.home)
            reuse.launch = presence.id
            study = _open_study(plan, presence, reuse, display, stored, command)
            display.started(plan, study.id)
            conclusion = _run(plan, study, presence, cluster, reuse, display)
            return load_result(plan.home, study), conclusion  # before a launch that waits for the study takes it up
    except OSError as error:
        raise StorageError(
            f"Cannot use the home {plan.home}: {mask_uris(str(error))}. Finished work and checkpoints are kept. "
            "Mend that, and run the same command again."
        ) from error


def _check_reads(study: StudyStore, stored: Stored, reuse: Reuse, display: Display) -> None:
    reason = None if study.is_mixed else reuse.why_study_is_stale(study, with_failures=False)
    if reason and not stored.despite_changes:
        raise UsageError(
            f"{study.id} cannot go on as it began: {reason}. Restore that, or run its command again for a new study. "
            "With --current it goes on regardless, and is never reused."
        )
    if reason:
        display.notice(f"This study now mixes old and new results, and will never be reused: {reason}.")


def _compare_with_stored(plan: Plan, stored: Stored, display: Display) -> None:
    """A study must not continue on other data, values or devices than it began with."""
    present = {pinned.digest for pinned in plan.resolver.pinned.values()}
    if any(each.kind in ("files", "bucket") and not each.with_hidden for each in stored.inputs):
        present |= {digest_without_hidden(pinned, source) for (_, source), pinned in plan.resolver.pinned.items()}
    changed = ", ".join(pinned.source for pinned in stored.inputs if pinned.digest not in present)
    if stored.study_id is None:
        if changed:
            display.notice(f"The content of {changed} has changed since the first run.")
        return
    study = plan.home.study(stored.study_id)
    if changed:
        raise UsageError(f"{changed} has changed since {study.id} began. Restore it, or launch a new study.")
    if plan.resources.device != study.spec.resources.device:
        raise UsageError(f"{study.id} runs on {study.spec.resources.device}, and --gpus would change that.")
    for key in plan.options.values:
        paths = (*plan.resolver.secrets, *plan.points[0][1].inputs)
        if not any(f"{path}.".startswith(f"{key}.") for path in paths):
            raise UsageError(
                f"A resumed study keeps its config. {key} is neither a secret nor an input that has moved."
            )


def _open_study(
    plan: Plan, presence: Launch, reuse: Reuse, display: Display, stored: Stored | None, command: Sequence[str]
) -> StudyStore:
    home, study_id = plan.home, stored and stored.study_id
    if not (home.root / "snapshots").has(f"{plan.snapshot.id}.zip"):
        (home.root / "snapshots").write(f"{plan.snapshot.id}.zip", plan.snapshot.to_zip())
    while True:
        with presence.holding("new-studies"):
            study = home.study(study_id) if study_id else None if plan.options.starts_anew else reuse.newest_study()
            if study is None:
                _point_out_unfinished(plan, display)
                generation = len(home.studies(plan.key)) + 1
                study = home.study(plan.key if generation == 1 else f"{plan.key}-{generation}")
                study.folder.save("study.json", spec_of(plan, command))
        # What another launch has added meanwhile may rest on its own environment.
        if not (_wait_for(study, presence, display) and not study_id and reuse.why_study_is_stale(study)):
            break
        presence.release(study.id)
    if stored and study_id and _is_mixing(plan, stored, reuse, study):
        study.folder.write("mixed", b"")
    elif not plan.code.runs_like(study.spec.code):  # `resume` must find the code that its newest results came from
        study.folder.save("study.json", study.spec.model_copy(update={"code": plan.code}))
    return _relabelled(plan, home.study(study.id), display)


def _wait_for(study: StudyStore, presence: Launch, display: Display) -> bool:
    """Take its lease. Returns whether another launch had it."""
    announce_at, has_waited = time.monotonic() + 1, False
    while not presence.try_lease(study.id):
        has_waited = True
        if time.monotonic() > announce_at:
            announce_at += 600
            display.notice(f"Another launch is running {study.id}. Waiting for it, to share its results.")
        pause_before_retry()
    return has_waited


def _is_mixing(plan: Plan, stored: Stored, reuse: Reuse, study: StudyStore) -> bool:
    """A study of format version 1 has no record of its reads, so any other code may matter to it."""
    if stored.despite_changes and reuse.why_study_is_stale(study, with_failures=False):
        return True
    return not study.id.startswith(plan.key) and not plan.code.runs_like(study.spec.code)


def _relabelled(plan: Plan, study: StudyStore, display: Display) -> StudyStore:
    """Names and tags are outside the key, so a later launch may bring new ones."""
    spec, options = study.spec, plan.options
    if options.experiment not in (None, spec.experiment):
        display.notice(f"This study's runs stay in the experiment {spec.experiment}; --fresh would start new ones.")
    name, *other_names = list(dict.fromkeys(filter(None, (spec.name, *spec.other_names, options.name)))) or [""]
    if other_names != spec.other_names:
        display.notice(f"This study keeps its name {name!r}, and answers to {options.name!r} too.")
    labels = {"name": name, "other_names": other_names, "tags": spec.tags | split_secrets(options.tags)[0]}
    if spec.model_copy(update=labels) != spec:
        study.folder.save("study.json", spec.model_copy(update=labels))
    return plan.home.study(study.id)


def _point_out_unfinished(plan: Plan, display: Display) -> None:
    earlier = next(reversed(plan.home.studies(plan.family)), None)
    is_comparable = earlier and not (plan.options.starts_anew or earlier.spec.fresh)
    if earlier and is_comparable and true_state(plan.home, earlier).status in ("interrupted", "capped"):
        display.notice(
            f"The same command left the study {earlier.id} unfinished, but what it read or its device has changed, "
            f"so this is a new study. To continue the old one with its own code: heliostat resume {earlier.id}"
        )


@contextmanager
def _handling(handlers: Mapping[signal.Signals, Callable[[int, object], None]]) -> Iterator[dict[int, Any]]:
    """Yields the usual handlers, which it restores."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    usual: dict[int, Any] = {each: signal.getsignal(each) for each in handlers if on_main_thread}
    for each, handler in handlers.items():
        if on_main_thread and (each != signal.SIGHUP or usual[each] != signal.SIG_IGN):  # nohup
            signal.signal(each, handler)
    try:
        yield usual
    finally:
        for number, earlier in usual.items():
            signal.signal(number, earlier)


@contextmanager
def _halting_on_signals(halt: Halt) -> Iterator[None]:
    """The first signal asks for an orderly stop. A second one acts as usual."""
    usual: dict[int, Any] = {}

    def handle(number: int, _: object) -> None:
        signal.signal(number, usual.get(number, signal.SIG_DFL))
        halt.set("interrupted", f"Stopped by {signal.Signals(number).name}.")

    with _handling(dict.fromkeys((signal.SIGINT, signal.SIGTERM, signal.SIGHUP), handle)) as replaced:
        usual |= replaced
        yield


def _run(
    plan: Plan, study: StudyStore, presence: Launch, cluster: Cluster, reuse: Reuse, display: Display
) -> Conclusion | None:
    conclusion = None
    halt = Halt(on_halt=lambda reason: display.halted(study.id, reason))
    writer = BackgroundWriter(study, presence, display.notice)
    dispatcher = Dispatcher(plan, study, presence, cluster, reuse, display, halt, writer.touch)
    dispatcher.save_state("running")
    try:
        with _halting_on_signals(halt):
            while not dispatcher.done:
                dispatcher.poll()
                if not dispatcher.has_work():
                    pause_before_retry()
                elif plan.options.debug:
                    writer.start()
                    _run_here(_context(plan, presence), dispatcher)
                else:
                    from heliostat.study.tune_executor import run_legs

                    writer.start()  # after Tune's imports, which are not safe beside MLflow's
                    cluster.connect()
                    with _halting_on_signals(halt):  # again, because ray.init takes SIGTERM
                        run_legs(_context(plan, presence), dispatcher)
        if dispatcher.has_succeeded:
            conclusion = draw_conclusion(plan, study)
    except (KeyboardInterrupt, SystemExit):
        halt.set("interrupted", "Stopped by a signal.")
    except Exception as error:
        dispatcher.halt_for(error)
    try:
        dispatcher.close(conclusion.text if conclusion else None)
    finally:
        if where := writer.finish():
            display.tracked(where)
    if halt.error:
        raise halt.error
    return conclusion


def _context(plan: Plan, presence: Launch) -> Context:
    return Context(
        home=plan.home,
        launch=presence.id,
        snapshot=plan.snapshot,
        attribute=plan.code.attribute,
        resources=plan.resources,
        distributed=plan.job.distributed,
        objectives=plan.search.objectives,
        stall_timeout_s=plan.options.stall_timeout,
        debug=plan.options.debug,
        secrets=plan.resolver.all_secrets,
    )


def _run_here(context: Context, dispatcher: Dispatcher) -> None:
    """Supervise an attempt from this process, whose terminal it gets."""
    from heliostat.trial.supervisor import Supervisor

    def leave(*_: object) -> None:
        raise KeyboardInterrupt

    # Ctrl-C reaches the attempt too, and belongs to its debugger.
    handlers = {signal.SIGINT: lambda *_: None, signal.SIGTERM: leave, signal.SIGHUP: leave}
    with _handling(handlers), closing(Supervisor(context)) as supervisor:
        if leg := dispatcher.next_leg():
            end = supervisor.run(leg)
            if end.status == "interrupted":
                raise KeyboardInterrupt
            dispatcher.finish_leg(leg, end)
