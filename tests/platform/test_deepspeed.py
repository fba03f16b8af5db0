"""The engine on real gloo workers, against a plain torch loop over the whole batch.

Run as a script, this file is one worker: it tries every setting, so that the imports are paid for once.
"""

import gc
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch import nn

from heliostat.deepspeed import Engine
from heliostat.spec.deepspeed_config import DeepSpeedConfig
from heliostat_base.errors import UsageError

BATCH, STEPS, CLIP_NORM = 8, 4, 0.1
SETTINGS = [(stage, precision) for stage in range(4) for precision in ("fp32", "bf16")]


@dataclass
class Worker:
    rank: int
    world_size: int
    device: str = "cpu"
    pinned: bool = False

    def pin_checkpoint_to_workers(self):
        self.pinned = True


def problem(dtype=torch.float32):
    """A model with a frozen layer, and an optimizer that shows any error in the gradient's scale."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 7), nn.Tanh(), nn.Linear(7, 1))
    model[2].requires_grad_(False)
    groups = [{"params": list(model[layer].parameters())} for layer in (0, 4)]
    batches = torch.randn(STEPS, BATCH, 5).to(dtype)
    return model, torch.optim.AdamW(groups, eps=0.1), batches


def loss_of(forward, inputs):
    return (forward(inputs).float() - inputs.float().sum(1, keepdim=True) / 30).square().mean()


def set_learning_rates(optimizer, step):
    for number, group in enumerate(optimizer.param_groups, start=1):
        group["lr"] = 0.2 * number / (step + 1)


def train(worker, settings, *, save_to=None, load_from=None):
    model, optimizer, batches = problem(torch.bfloat16 if settings.precision == "bf16" else torch.float32)
    engine = Engine(worker, model, optimizer, settings, batch_size=BATCH, clip_norm=CLIP_NORM)
    if load_from:
        engine.load(load_from)
    for step in range(2 if load_from else 0, STEPS):
        if save_to and step == 2:
            engine.save(save_to)
        set_learning_rates(optimizer, step)
        for rows in engine.micro_batches:
            engine.descend(loss_of(engine, batches[step, rows]))
    weights = engine.trained_weights()
    engine.close()
    return weights


def be_a_worker(folder, rank, world_size):
    store = f"file://{folder}/store-{world_size}"
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=world_size)
    results = {}
    for stage, precision in SETTINGS:
        gc.freeze()  # closing an engine collects garbage, and would scan all of the libraries each time
        settings = DeepSpeedConfig(zero_stage=stage, precision=precision, micro_batch_size=2)
        worker, checkpoint = Worker(rank, world_size), folder / f"{world_size}-{stage}-{precision}"
        whole = train(worker, settings, save_to=checkpoint)
        resumed = train(worker, settings, load_from=checkpoint)
        results[stage, precision] = {"whole": whole, "resumed": resumed, "pinned": worker.pinned}
    if world_size == 1:
        results["from two"] = train(worker, DeepSpeedConfig(), load_from=folder / "2-0-fp32")
        with pytest.raises(FileNotFoundError, match="no DeepSpeed checkpoint"):
            train(worker, DeepSpeedConfig(), load_from=folder)
    torch.save(results, folder / f"rank-{rank}-of-{world_size}.pt")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deepspeed")
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "TORCH_EXTENSIONS_DIR": str(folder / "compiled")}
    for world_size in 2, 1:
        workers = [
            subprocess.Popen(
                [sys.executable, "-P", __file__, folder, str(rank), str(world_size)],
                env={**environment, "LOCAL_RANK": str(rank)},
            )
            for rank in range(world_size)
        ]
        try:
            assert [worker.wait(timeout=300) for worker in workers] == [0] * world_size
        finally:
            for worker in workers:
                worker.kill()
    return folder


@pytest.fixture(scope="module")
def expected():
    model, optimizer, batches = problem()
    norms = []
    for step in range(STEPS):
        set_learning_rates(optimizer, step)
        optimizer.zero_grad()
        loss_of(model, batches[step]).backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM))
        optimizer.step()
    assert min(norms) < CLIP_NORM < max(norms)
    return {name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize(("stage", "precision"), SETTINGS)
@pytest.mark.parametrize("worker", ["0-of-1", "0-of-2", "1-of-2"])
@pytest.mark.slow
def test_trains_as_plain_torch_does_and_resumes_exactly(folder, expected, worker, stage, precision):
    result = torch.load(folder / f"rank-{worker}.pt")[stage, precision]
    tolerance = 1e-5 if precision == "fp32" else 1e-2
    torch.testing.assert_close(result["whole"], expected, atol=tolerance, rtol=0, check_dtype=False)
    torch.testing.assert_close(result["resumed"], result["whole"], atol=0, rtol=0)
    assert result["pinned"] == (stage > 0)


@pytest.mark.slow
def test_stage_zero_resumes_with_another_number_of_workers(folder, expected):
    torch.testing.assert_close(torch.load(folder / "rank-0-of-1.pt")["from two"], expected, atol=1e-5, rtol=0)


@pytest.mark.slow
def test_nothing_is_compiled(folder):
    assert not (folder / "compiled").exists()


@pytest.mark.parametrize(("limit", "size"), [(None, 6), (1, 1), (4, 3), (100, 6)])
def test_micro_batches_cover_the_global_batch_once(limit, size):
    settings = DeepSpeedConfig(micro_batch_size=limit)
    slices = [rows for rank in range(3) for rows in settings.micro_batches(18, rank, 3)]
    assert slices == [slice(start, start + size) for start in range(0, 18, size)]


def test_a_batch_that_does_not_divide_is_refused():
    model, optimizer, _ = problem()
    with pytest.raises(UsageError, match=r"batch_size=8 does not divide among 3 workers.*such as 9"):
        Engine(Worker(0, 3), model, optimizer, DeepSpeedConfig(), batch_size=8)


if __name__ == "__main__":
    be_a_worker(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
