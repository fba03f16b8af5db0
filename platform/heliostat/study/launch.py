"""Run a study from start to end."""

import os
from collections.abc import Sequence
from itertools import compress

from heliostat.cluster.connection import Cluster
from heliostat.results import Conclusion, StudyResult
from heliostat.spec.jobs import JobSpec
from heliostat.spec.redaction import mask_uris
from heliostat.storage.leases import Launch, pause_before_retry
from heliostat.storage.loading import load_result
from heliostat.storage.studies import StudyStore
from heliostat.storage.trials import TrialStore
from heliostat.study.concluding import draw_conclusion, follow_up
from heliostat.study.display import Display
from heliostat.study.driver import Driver
from heliostat.study.executors import Executor
from heliostat.study.opening import check_reads, compare_with_stored, open_study
from heliostat.study.options import Options
from heliostat.study.outlook import Outlook
from heliostat.study.pinning import stage
from heliostat.study.plan import Plan, Stored, make_plan
from heliostat.study.preflight import check_worker_count, check_workers
from heliostat.study.reuse import Reuse
from heliostat.tracking.writer import BackgroundWriter
from heliostat.trial.attempt import Context
from heliostat.trial.supervision.abandoned import put_away_abandoned
from heliostat_base import ATTEMPT_VARIABLE
from heliostat_base.errors import StorageError, UsageError


def launch(
    job: JobSpec,
    options: Options,
    display: Display | None = None,
    *,
    command: Sequence[str] = (),
    stored: Stored | None = None,
) -> StudyResult:
    """Run a study and those that its conclusion leads to, and return the last one's result."""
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
    job: JobSpec, options: Options, cluster: Cluster, display: Display, command: Sequence[str], stored: Stored | None
) -> tuple[StudyResult, Conclusion | None]:
    plan = make_plan(job, options, cluster, stored)
    study_id = stored.study_id if stored else None
    if stored:
        compare_with_stored(plan, stored, display)
    reuse = Reuse(plan, cluster)
    if stored and (continued := stored.continued):
        check_reads(plan.home.study(continued), stored, reuse, display)
    outlook = Outlook.of(plan, reuse, plan.home.study(study_id) if study_id else None)
    for notice in outlook.notices():
        display.notice(notice)
    known, storage = outlook.known, plan.home.root
    storage.patience.notify = display.notice
    unfinished = list(compress(known, storage.map(lambda trial: not trial.is_finished(), known)))
    for checkpoint in storage.map(TrialStore.newest_checkpoint, unfinished):
        check_worker_count(checkpoint, plan.resources.workers)
    is_all_done = not unfinished and len(known) >= plan.planned_trials and not plan.search.budget
    unseen = [] if is_all_done else check_workers(plan, cluster, display.notice)
    plan.home.create()
    try:
        for pinned in unseen:
            display.notice(f"Copying {pinned.source} to the home, for workers that cannot see it.")
            stage(plan.home, pinned)
        with Launch(plan.home) as presence:
            put_away_abandoned(plan.home)
            reuse.launch = presence.id
            study = open_study(plan, presence, reuse, display, stored, command)
            display.started(plan, study.id)
            conclusion = _run(plan, study, presence, cluster, reuse, display)
            return load_result(plan.home, study), conclusion  # before a launch that waits for the study takes it up
    except OSError as error:
        raise StorageError(
            f"Cannot use the home {plan.home}: {mask_uris(str(error))}. Finished work and checkpoints are kept. "
            "Mend that, and run the same command again."
        ) from error


def executor_for(options: Options, cluster: Cluster) -> Executor:
    """Import and return the executor. A study with nothing to compute never gets here, and imports none."""
    if options.debug:
        from heliostat.study.executors.local import LocalExecutor

        return LocalExecutor()
    from heliostat.study.executors.tune import TuneExecutor

    return TuneExecutor(cluster)


def _run(
    plan: Plan, study: StudyStore, presence: Launch, cluster: Cluster, reuse: Reuse, display: Display
) -> Conclusion | None:
    """Run the study's trials, store how it ended, and wait for MLflow."""
    conclusion = None
    writer = BackgroundWriter(study, presence, display.notice, is_told_of_growth=not plan.options.debug)
    driver = Driver(plan, study, presence, cluster, reuse, display, writer)
    driver.save_state("running")
    try:
        with driver.halt.on_signals():
            while not driver.done:
                driver.poll()
                if driver.has_work():
                    executor = executor_for(plan.options, cluster)
                    writer.start()  # after Tune's imports, which are not safe beside MLflow's
                    executor.run(_context(plan, presence), driver)
                else:
                    pause_before_retry()
        if driver.has_succeeded:
            conclusion = draw_conclusion(plan, study)
    except (KeyboardInterrupt, SystemExit):
        driver.halt.set("interrupted", "Stopped by a signal.")
    except Exception as error:
        driver.halt.fail(error)
    try:
        driver.close(conclusion.text if conclusion else None)
        if not follow_up(plan.options, conclusion):
            cluster.close()  # while MLflow is being filled
    finally:
        if where := writer.finish(display.delivering):
            display.tracked(where)
    if driver.halt.error:
        raise driver.halt.error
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
        keep_checkpoints=plan.options.keep_checkpoints,
        commit=plan.code.git_commit,
    )
