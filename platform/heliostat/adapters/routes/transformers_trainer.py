"""Transformers' `Trainer`: its logs are the trial's metrics, and it pauses and resumes with no edit."""

import copy
import inspect
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from wrapt import wrap_function_wrapper

from heliostat.adapters import optimizers
from heliostat.adapters.routes.checkpoints import Checkpoints
from heliostat.adapters.routes.data_sets import DataSets
from heliostat.adapters.routes.link import Link
from heliostat.spec.routes import Route

_RUNNING_LOSS = ("_total_loss_scalar", "_globalstep_last_logged", "_initial_global_step")


def adapt(module: Any, link: Link) -> None:
    data_sets: WeakKeyDictionary[Any, DataSets] = WeakKeyDictionary()
    prefixes = ["eval_"]  # for the logs of the evaluation that is running

    def evaluate(original: Any, trainer: Any, arguments: Any, options: Any) -> Any:
        given = inspect.signature(original).bind(*arguments, **options).arguments
        data, number = given.get("eval_dataset"), 1
        if data is not None and not isinstance(data, str | dict) and given.get("metric_key_prefix", "eval") == "eval":
            number = data_sets.setdefault(trainer, DataSets()).number_of(data, trainer.eval_dataset)
        prefixes.append("eval_" if number == 1 else f"eval_{number}_")
        try:
            return original(*arguments, **options)
        finally:
            prefixes.pop()

    def log(original: Any, trainer: Any, arguments: Any, options: Any) -> None:
        given = arguments[0] if arguments else options["logs"]
        logs = {re.sub("^eval_", prefixes[-1], str(name)): value for name, value in given.items()}
        link.log(Route.TRAINER, getattr(trainer, "_steps_before", link.steps_before) + trainer.state.global_step, logs)
        original(*arguments, **options)

    def train(original: Any, trainer: Any, arguments: Any, options: Any) -> Any:
        trainer._steps_before = link.steps_before
        training = _Training(trainer, link, module.TrainerCallback)
        if training.checkpoints.resumed:
            arguments, options = arguments[1:], options | {"resume_from_checkpoint": str(training.checkpoints.resumed)}
        try:
            with training.checkpoints.deferring_sigterm():
                return original(*arguments, **options)
        finally:
            training.detach()
            link.steps_before += trainer.state.global_step

    wrap_function_wrapper(module, "Trainer.evaluate", evaluate)
    wrap_function_wrapper(module, "Trainer.log", log)
    wrap_function_wrapper(module, "Trainer.train", train)


class _Training:
    """One call of `train`. It stands in for some of the trainer's own methods until `detach`."""

    def __init__(self, trainer: Any, link: Link, callback_class: type) -> None:
        self._trainer, self._link = trainer, link
        self.checkpoints = Checkpoints(link, sum(each.numel() for each in trainer.model.parameters()))
        self._settings: list[Any] = []
        self._has_epoch_ended = False
        self._usual = {
            name: getattr(trainer, name) for name in ("_maybe_log_save_evaluate", "_load_optimizer_and_scheduler")
        }
        trainer._maybe_log_save_evaluate, trainer._load_optimizer_and_scheduler = self._after_step, self._load_optimizer
        hooks = {"on_train_begin": self._begin, "on_epoch_end": self._end_epoch}
        self._callback = type("HeliostatCallback", (callback_class,), hooks)()
        trainer.add_callback(self._callback)

    def detach(self) -> None:
        self._trainer.remove_callback(self._callback)
        for name in (*self._usual, "_run_epoch"):
            vars(self._trainer).pop(name, None)

    def _optimizers(self) -> list[Any]:
        return [self._trainer.optimizer, self._trainer.lr_scheduler]

    def _load_optimizer(self, *arguments: Any, **options: Any) -> None:
        self._settings = optimizers.settings_of(self._optimizers())
        self._usual["_load_optimizer_and_scheduler"](*arguments, **options)
        if self.checkpoints.resumed:
            optimizers.apply_changes(self._optimizers(), self.checkpoints.notes["settings"], self._settings)

    def _begin(self, _: Any, state: Any, control: Any, **__: Any) -> None:
        trainer, notes = self._trainer, self.checkpoints.notes
        self._settings = self._settings or optimizers.settings_of(self._optimizers())
        self._link.tell("pace", {"pauses": True, "last_step": trainer._steps_before + state.max_steps})
        if not self.checkpoints.resumed:
            return
        # The Trainer forgets these, so its losses and its early stopping would differ from an unbroken one's.
        vars(trainer).update(notes["running_loss"])
        trainer._tr_loss += notes["unlogged_loss"]
        for callback, attributes in zip(self._stateful_callbacks(), notes["callbacks"], strict=False):
            vars(callback).update(attributes)
        state.best_model_checkpoint = notes["best"] and self.checkpoints.moved(notes["best"])
        if state.global_step >= state.max_steps or notes["has_stopped_early"]:  # or it would take one more step
            trainer._run_epoch, control.should_training_stop = lambda **_: None, True

    def _end_epoch(self, *_: Any, **__: Any) -> None:
        self._has_epoch_ended = True

    def _after_step(self, *arguments: Any, **options: Any) -> None:
        trainer, control = self._trainer, self._trainer.control
        has_logged, has_saved = control.should_log or control.should_evaluate, control.should_save
        self._usual["_maybe_log_save_evaluate"](*arguments, **options)
        has_epoch_ended, self._has_epoch_ended = self._has_epoch_ended, False
        is_last = trainer.control.should_training_stop
        if not has_epoch_ended and (is_last or float(trainer.state.epoch).is_integer()):
            return  # the epoch's own evaluation is yet to come, and a resumed Trainer would skip it
        if is_last or self.checkpoints.is_due(has_logged=has_logged, is_natural=has_saved or has_epoch_ended):
            self._save(is_last)

    def _stateful_callbacks(self) -> list[Any]:
        return [each for each in self._trainer.callback_handler.callbacks if hasattr(each, "from_state")]

    def _save(self, is_last: bool) -> None:
        trainer, state = self._trainer, self._trainer.state
        notes = {
            "settings": self._settings,
            "running_loss": {name: getattr(trainer, name) for name in _RUNNING_LOSS if hasattr(trainer, name)},
            "unlogged_loss": trainer._tr_loss.item(),
            "callbacks": [each.state()["attributes"] for each in self._stateful_callbacks()],
            "best": state.best_model_checkpoint,
            "has_stopped_early": is_last and state.global_step < state.max_steps,
        }
        self.checkpoints.save(trainer._steps_before + state.global_step, self._write, notes, may_pause=not is_last)

    def _write(self, folder: Path) -> None:
        """Make the Trainer's own kind of checkpoint, and leave its folder, its rotation and its best one alone."""
        trainer = self._trainer
        # The Trainer insists on a subfolder, and `from_pretrained` should take `folder` itself.
        scratch = Path(tempfile.mkdtemp())
        (scratch / f"checkpoint-{trainer.state.global_step}").symlink_to(folder)
        own = {"output_dir": str(scratch), "save_only_model": False, "push_to_hub": False, "save_total_limit": None}
        usual, state = {name: getattr(trainer.args, name) for name in own}, trainer.state
        vars(trainer.args).update(own)
        trainer.state = copy.copy(state)
        trainer.state.stateful_callbacks = copy.deepcopy(state.stateful_callbacks)
        try:
            trainer._save_checkpoint(trainer.model_wrapped, None)
        finally:
            shutil.rmtree(scratch)
            vars(trainer.args).update(usual)
            state.total_flos, trainer.state = trainer.state.total_flos, state
