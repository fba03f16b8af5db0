import math
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch

from heliostat_algorithms.mup_transfer import tasks, transfer, tuning
from heliostat_algorithms.mup_transfer.config import MupConfig
from heliostat_algorithms.mup_transfer.models import mlp
from heliostat_algorithms.mup_transfer.selection import Sweep
from heliostat_algorithms.mup_transfer.training import Trainer, lag_steps, response_to_change, train
from heliostat_base.errors import UsageError
from support.journals import FolderJournal

MLP, TASK = partial(mlp, inputs=32, outputs=10), tasks.teacher_task(64, seed=0)


def sweep_of(losses):
    return Sweep.of({name: [(np.arange(1.0, len(each) + 1), np.array(each))] for name, each in losses.items()})


def test_regret_and_the_safe_step_match_a_hand_calculation():
    sweep = sweep_of({"fast": [1.5, 1.4, 1.3, 1.2], "slow": [2, 1.3, 1.35, 1], "diverged": [1, math.inf]})
    assert sweep.regrets.tolist() == pytest.approx([math.inf, 0, 0.2, 0])
    assert (sweep.safe_from(0.03), sweep.safe_from(0.25)) == (4, 2)


def test_a_step_that_occurs_twice_is_refused():
    with pytest.raises(UsageError, match="occurs twice"):
        Sweep.of({"a": [(np.array([1.0, 1.0]), np.ones(2))]})


@pytest.mark.parametrize(
    ("early", "late", "following"),
    [(1, 1, ([0.25, 0.5, 1, 2, 4, 8, 16], 0.2)), (16, 2, ([1, 2, 4, 8, 16], 0.4)), (8, 4, None)],
)
def test_the_sweep_widens_at_an_edge_and_looks_later_while_its_leader_moves(early, late, following):
    sweep = sweep_of({rate: [1 + (rate != early), 1 + (rate != late)] for rate in (1, 2, 4, 8, 16)})
    found = tuning.next_round(sweep, 0.2)
    assert (found and (found.rates, found.stop_share)) == following


def test_the_cost_counts_every_look():
    config = MupConfig(
        steps=100, early_share=0.2, stop_share=0.8, target_width=64, check={"multiples": [1, 2], "seeds": 1}
    )
    narrow, wide = 32 * (32 + 32 + 10), 64 * (32 + 64 + 10)
    cost = tuning.savings(transfer.trial_cost(MLP, config), trials=5)
    spent = 5 * (20 + 40 + 80) * narrow + 4 * (narrow + wide)
    assert cost["saved_share"] == pytest.approx(1 - spent / (5 * 100 * wide))


def test_an_early_look_is_a_prefix_of_the_full_run(tmp_path):
    def rows(share):
        config = MupConfig(steps=40, schedule="cosine", warmup_share=0.1, stop_share=share)
        train(Trainer(MLP, TASK, config, 32), config, journal := FolderJournal(tmp_path))
        return journal.rows

    assert rows(0.25).items() < rows(1).items()


def test_a_diverged_run_ends_at_infinity(tmp_path):
    config, journal = MupConfig(optimizer="sgd", lr=1e6), FolderJournal(tmp_path)
    assert train(Trainer(MLP, TASK, config, 32), config, journal) is None
    assert list(journal.rows.values())[-1] == math.inf


def test_the_lag_of_an_exponential_response_is_its_time_constant():
    assert lag_steps(np.exp(-np.arange(1, 200) / 7.5) - 1) == 8


def test_without_a_change_of_rate_there_is_no_response():
    config = MupConfig(lag={"steps": 5, "factor": 1})
    trainer = Trainer(MLP, TASK, config, 32)
    trainer.descend(1)
    assert not response_to_change(trainer, config).any()


def test_a_tables_batches_continue_from_any_step_and_hold_no_validation_row():
    task = tasks.table_task(np.arange(50.0)[:, None], np.arange(50) % 3, batch_size=10, seed=1)
    batches = list(islice(task.batches(0), 12))
    torch.testing.assert_close(list(islice(task.batches(7), 5)), batches[7:])
    assert not set(torch.cat([x for x, _ in batches]).flatten().tolist()) & set(
        task.validation[0][0].flatten().tolist()
    )
