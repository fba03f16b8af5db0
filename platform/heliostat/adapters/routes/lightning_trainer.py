"""Lightning's `Trainer`: what a module logs is the trial's metrics, and it pauses and resumes with no edit."""

import inspect
import json
import math
from pathlib import Path
from typing import Any

from wrapt import wrap_function_wrapper

from heliostat.adapters import generators, optimizers
from heliostat.adapters.routes.checkpoints import Checkpoints
from heliostat.adapters.routes.data_sets import DataSets
from heliostat.adapters.routes.link import Link, is_first_rank
from heliostat.spec.routes import Route
from heliostat.spec.trees import map_keys, map_leaves

_FILE = "last.ckpt"
_TRIAL_RUNS = ("LearningRateFinder", "BatchSizeFinder")  # their `fit` is no training
_PATIENCE_WITHIN_AN_EPOCH = 5  # resuming there loads the epoch's earlier batches again


def adapt(lightning: Any, link: Link) -> None:
    fits: list[_Fit] = []
    sent: dict[str, Any] = {}
    shared: set[str] = set()  # the names that both training and validation log
    of_tests: set[str] = set()  # the names that only `test` has logged
    data_sets, prefixes = DataSets(), [""]
    validated_on: list[Any] = [None]  # in the last `fit`

    def named(trainer: Any, metrics: dict[str, Any]) -> dict[str, Any]:
        """Keep apart the stages that log under one name, as a `test_step` does that calls `validation_step`."""
        if trainer.state.fn == "fit":
            loop, stage = trainer.fit_loop.epoch_loop, "val" if trainer.validating else "train"
            for name in (_names_logged_in(loop) & _names_logged_in(loop.val_loop)) - shared:
                shared.add(name)
                link.tell("shared_name", int(Route.TRAINER), name, [f"train/{name}", f"val/{name}"])
            return {f"{stage}/{name}" if name in shared else name: value for name, value in metrics.items()}
        if trainer.state.fn != "test" or not is_first_rank():
            return {f"{prefixes[-1]}{name}": value for name, value in metrics.items()}
        taken = set(link.ask("logged_names", int(Route.TRAINER))) - of_tests
        of_tests.update(metrics.keys() - taken)
        return {f"test/{name}" if name in taken else name: value for name, value in metrics.items()}

    def validate(original: Any, trainer: Any, arguments: Any, options: Any) -> Any:
        given = inspect.signature(original).bind(*arguments, **options).arguments
        data = getattr(given.get("dataloaders"), "dataset", None)
        number = 1 if data is None else data_sets.number_of(data, validated_on[0])
        prefixes.append("" if number == 1 else f"validate_{number}/")
        try:
            return original(*arguments, **options)
        finally:
            prefixes.pop()

    def log(trainer: Any, step: int) -> None:
        """Send the values that are new. Lightning keeps each name's last one, as an object that changes with it."""
        if not trainer.sanity_checking and not _is_trial_run(trainer):
            new = {name: value for name, value in trainer.callback_metrics.items() if sent.get(name) is not value}
            sent.update(new)
            link.log(Route.TRAINER, step, named(trainer, new))
            if new and fits:
                fits[-1].has_logged = True

    def call_hook(original: Any, _: Any, arguments: Any, options: Any) -> Any:
        result = original(*arguments, **options)
        trainer, name = arguments[:2]
        is_fitting = trainer.state.fn == "fit"
        is_logging_step = (
            name == "on_train_batch_end" and trainer.global_step % (trainer.log_every_n_steps or 1e18) == 0
        )
        if is_logging_step or name in ("on_train_epoch_end", "on_validation_end", "on_test_end"):
            log(trainer, link.steps_before + (trainer.global_step if is_fitting else 0))
        if name == "on_train_start" and fits:
            fits[-1].begin()
        return result

    def fit(original: Any, trainer: Any, arguments: Any, options: Any) -> Any:
        # Ranks that it spawns get a pickled copy of the trainer, which must stay as it is.
        is_spawned = type(trainer.strategy.launcher).__name__ == "_MultiProcessingLauncher"
        if _is_trial_run(trainer) or is_spawned:
            return original(*arguments, **options)
        given = inspect.signature(original).bind(*arguments, **options)
        fits.append(this := _Fit(trainer, given.arguments["model"], link))
        if this.checkpoints.resumed:
            given.arguments["ckpt_path"] = str(this.checkpoints.resumed / _FILE)
            if "weights_only" in given.signature.parameters:
                given.arguments["weights_only"] = False  # the checkpoint is the trial's own
        try:
            with this.checkpoints.deferring_sigterm():
                return original(*given.args, **given.kwargs)
        finally:
            fits.pop().detach()
            validated_on[0] = getattr(trainer.val_dataloaders, "dataset", None)
            link.steps_before += trainer.global_step

    wrap_function_wrapper(lightning.trainer.call, "_call_lightning_module_hook", call_hook)
    wrap_function_wrapper(lightning, "Trainer.fit", fit)
    wrap_function_wrapper(lightning, "Trainer.validate", validate)


def _names_logged_in(loop: Any) -> set[str]:
    return {each.meta.name for each in loop._results.result_metrics}


def _is_trial_run(trainer: Any) -> bool:
    return any(type(each).__name__ in _TRIAL_RUNS for each in trainer.callbacks)


class _Fit:
    """One call of `fit`. It stands in for some methods of the trainer's loops until `detach`."""

    def __init__(self, trainer: Any, model: Any, link: Link) -> None:
        self._trainer, self._link = trainer, link
        self.checkpoints = Checkpoints(link, sum(each.numel() for each in model.parameters() if each.dim()))
        self.has_logged = False
        self._settings: list[Any] = []
        self._at_epoch_start: generators.States = {}
        self._is_resuming = bool(self.checkpoints.resumed)
        self._replaced: list[tuple[Any, str]] = []
        self._replace(trainer.fit_loop, "on_advance_end", self._after_epoch)
        self._replace(trainer.fit_loop.epoch_loop, "on_advance_end", self._after_batch)
        self._replace(trainer.fit_loop.epoch_loop, "on_run_start", self._start_epoch)
        if self._is_resuming:
            self._replace(trainer._checkpoint_connector, "restore_callbacks", self._restore_callbacks)
            self._replace(trainer._checkpoint_connector, "restore_optimizers_and_schedulers", self._restore_optimizers)

    def _replace(self, owner: Any, name: str, stand_in: Any) -> None:
        usual = getattr(owner, name)
        setattr(owner, name, lambda *arguments: stand_in(usual, *arguments))
        self._replaced.append((owner, name))

    def detach(self) -> None:
        for owner, name in self._replaced:
            delattr(owner, name)

    def begin(self) -> None:
        trainer = self._trainer
        self._settings = self._settings or optimizers.settings_of(self._optimizers())
        is_endless = trainer.max_steps < 0 and (trainer.max_epochs or -1) < 0
        steps = math.inf if is_endless else trainer.estimated_stepping_batches
        last_step = self._link.steps_before + int(steps) if 0 < steps < math.inf else None
        self._link.tell("pace", {"pauses": True, "last_step": last_step})
        if self._is_resuming:
            trainer.should_stop = self.checkpoints.notes["has_stopped_early"]
            # The attempt was paused at a clean place, so none of Lightning's repairs after a crash apply.
            trainer.fit_loop._restarting = trainer.fit_loop.epoch_loop.val_loop._restarting = False
            if not self.checkpoints.notes["batches"]:
                trainer.fit_loop.epoch_loop._restarting = False

    def _optimizers(self) -> list[Any]:
        return [*self._trainer.optimizers, *(each.scheduler for each in self._trainer.lr_scheduler_configs)]

    def _restore_optimizers(self, usual: Any) -> None:
        self._settings = optimizers.settings_of(self._optimizers())
        usual()
        optimizers.apply_changes(self._optimizers(), self.checkpoints.notes["settings"], self._settings)

    def _restore_callbacks(self, usual: Any) -> None:
        """Point each `ModelCheckpoint` at its files. In a folder of another name it would forget its best score."""

        def moved(value: Any) -> Any:
            return self.checkpoints.moved(value) if isinstance(value, str) else value

        states = self._trainer._checkpoint_connector._loaded_checkpoint.get("callbacks", {})
        for callback in self._trainer.checkpoint_callbacks:
            if state := states.get(callback.state_key):
                state |= map_keys(map_leaves(state, lambda _, leaf: moved(leaf)), moved)
                state["dirpath"] = getattr(callback, "dirpath", None)
        usual()

    def _start_epoch(self, usual: Any, batches: Any) -> None:
        """On resuming, shuffle as the unbroken training did and pass over the batches that are done."""
        if not self._is_resuming:
            self._at_epoch_start = generators.capture()
            usual(batches)
            return
        assert self.checkpoints.resumed
        file = self.checkpoints.resumed / f"generators-{self._trainer.global_rank}.json"
        self._at_epoch_start, at_checkpoint = json.loads(file.read_text())
        usual(batches)
        generators.restore(self._at_epoch_start)
        batches.fetched = 0
        if self._trainer.current_epoch:  # the first epoch's iterator is made during the set-up
            iter(batches)
        if done := self.checkpoints.notes["batches"]:
            for _ in range(done):
                next(batches)
            generators.restore(at_checkpoint)
        self._is_resuming = self._trainer.fit_loop.epoch_loop._restarting = False

    def _after_batch(self, usual: Any, batches: Any) -> None:
        trainer, loop = self._trainer, self._trainer.fit_loop.epoch_loop
        trainer._signal_connector.received_sigterm = False  # Lightning would leave without saving
        usual(batches)
        if loop.done or loop._should_accumulate():
            return
        has_logged, self.has_logged = self.has_logged, False
        if self.checkpoints.is_due(has_logged=has_logged, patience=_PATIENCE_WITHIN_AN_EPOCH):
            self._save(loop.batch_progress.current.completed, is_last=False)

    def _after_epoch(self, usual: Any) -> None:
        trainer = self._trainer
        trainer._signal_connector.received_sigterm = False
        usual()
        self._at_epoch_start = generators.capture()
        has_logged, self.has_logged = self.has_logged, False
        is_last = trainer.should_stop or trainer.current_epoch == trainer.max_epochs
        is_last |= 0 <= trainer.max_steps <= trainer.global_step
        if is_last or self.checkpoints.is_due(has_logged=has_logged, is_natural=True):
            self._save(0, is_last)

    def _save(self, batches: int, is_last: bool) -> None:
        trainer = self._trainer
        states = json.dumps([self._at_epoch_start, generators.capture()])

        def write(folder: Path) -> None:
            (folder / f"generators-{trainer.global_rank}.json").write_text(states)
            trainer.save_checkpoint(folder / _FILE)

        notes = {"settings": self._settings, "batches": batches, "has_stopped_early": bool(trainer.should_stop)}
        self.checkpoints.save(self._link.steps_before + trainer.global_step, write, notes, may_pause=not is_last)
