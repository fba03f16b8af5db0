"""A DeepSpeed engine for a distributed job. This is the only module that imports DeepSpeed."""

import gc
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from heliostat.spec.deepspeed_config import DeepSpeedConfig
from heliostat.trial.running.handle import Trial
from heliostat_base.errors import UsageError

__all__ = ["Engine"]

_TAG = "deepspeed"
# DeepSpeed allocates its buckets whole, 500 million elements each by default, however little is trained.
_LARGEST_BUCKET = 50_000_000


class Engine:
    """Trains `model` with a torch `optimizer` on every worker of a trial. All methods are collective.

    One optimizer step is one pass over `micro_batches`:

        for rows in engine.micro_batches:
            engine.descend(loss_of(engine(batch[rows])))

    Each loss is a mean over its own rows, and the step follows the mean of them all. Set learning rates on
    the optimizer's `param_groups`. Above stage 0, every worker must use the same parameters in a pass.
    """

    def __init__(
        self,
        trial: Trial,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        settings: DeepSpeedConfig,
        *,
        batch_size: int,
        clip_norm: float | None = None,
    ) -> None:
        try:
            self.micro_batches = settings.micro_batches(batch_size, trial.rank, trial.world_size)
        except ValueError as error:
            raise UsageError(str(error)) from None
        self.shards_parameters = settings.zero_stage == 3
        self._trial, self._model, self._settings = trial, model, settings
        self._deepspeed = _import_deepspeed(torch.device(trial.device))
        trainable = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
        bucket = min(max(trainable, 1024), _LARGEST_BUCKET)
        # At stage 0 in bf16, DeepSpeed takes a step on zero gradients to allocate the optimizer's state,
        # which would decay the weights and put Adam's bias correction one step out.
        takes_blank_step = settings.zero_stage == 0 and settings.precision == "bf16"
        rates = [group["lr"] for group in optimizer.param_groups]
        if takes_blank_step:
            for group in optimizer.param_groups:
                group["lr"] = 0.0
        self._engine, *_ = self._deepspeed.initialize(
            model=model,
            optimizer=optimizer,  # one that is named in the config instead would be compiled first
            config={
                "train_batch_size": batch_size,
                "gradient_accumulation_steps": len(self.micro_batches),
                "gradient_clipping": clip_norm or 0.0,
                "bf16": {"enabled": settings.precision == "bf16"},
                "zero_allow_untested_optimizer": True,
                "zero_optimization": {
                    "stage": settings.zero_stage,
                    "reduce_bucket_size": bucket,
                    "allgather_bucket_size": bucket,
                },
            },
        )
        if takes_blank_step:
            optimizer.state.clear()
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """The optimizer's parameter groups, which hold the learning rates."""
        return self._engine.optimizer.param_groups

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self._engine(*inputs, **options)

    def descend(self, loss: Tensor) -> None:
        """Add one micro-batch's gradient. After the last one, clip and update."""
        self._engine.backward(loss)
        self._engine.step()

    def trained_weights(self) -> dict[str, Tensor]:
        """Whole copies of the trainable parameters, on the CPU, on every worker."""
        weights = {name: weight for name, weight in self._model.named_parameters() if weight.requires_grad}
        with self._deepspeed.zero.GatheredParameters(list(weights.values()), enabled=self.shards_parameters):
            return {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}

    def save(self, folder: Path) -> None:
        """Write the trainable parameters and the optimizer, inside `trial.checkpoint`. `trial.steps` calls it too."""
        (folder / _TAG).mkdir(parents=True, exist_ok=True)  # DeepSpeed makes it on rank 0 alone
        self._engine.save_checkpoint(str(folder), _TAG, save_latest=False, exclude_frozen_parameters=True)
        if self._settings.zero_stage > 0:
            self._trial.pin_checkpoint_to_workers()

    def load(self, folder: Path) -> None:
        """Continue from `save`. Call it before the first step."""
        # DeepSpeed only warns about a missing checkpoint, and would train on from the initial weights.
        if not any((folder / _TAG).glob("*model_states.pt")):
            raise FileNotFoundError(f"{folder} holds no DeepSpeed checkpoint.")
        self._engine.load_checkpoint(str(folder), _TAG, load_module_strict=False)

    def close(self) -> None:
        """Free the engine. At stage 3 the model stays partitioned: build a new one to go on."""
        self._engine.destroy()
        del self._engine, self._model
        gc.collect()


def _import_deepspeed(device: torch.device) -> Any:
    # Left alone, DeepSpeed takes any GPU that it can see, even one that this trial was not given.
    os.environ["DS_ACCELERATOR"] = device.type
    if device.type == "cuda":
        # It uses the local rank as the GPU's index, but Ray's workers may share a GPU or see only some.
        os.environ["LOCAL_RANK"] = str(torch.cuda.current_device() if device.index is None else device.index)
    import deepspeed

    # Otherwise the first engine on a CPU spends over a minute compiling a shared-memory all-reduce.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    # ZeRO calls two collectives by their old names, and torch would say so at every step.
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    return deepspeed
