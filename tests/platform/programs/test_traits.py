"""Which of a script's options are its seed and its length."""

import pytest

from heliostat.adapters.programs.traits import budget_fields, seed_option
from heliostat.spec.programs import Option


@pytest.mark.parametrize(
    ("names", "seed", "budget"),
    [
        ("manualSeed nEpochs", "manualSeed", "nEpochs"),
        ("data.split.seed TRAIN.SEED TRAIN.MAX_EPOCH", "TRAIN.SEED", "TRAIN.MAX_EPOCH"),
        ("num_steps total_timesteps", None, "total_timesteps"),
        ("seeds n_step start_epoch warmup_epochs", None, None),
    ],
)
def test_they_are_found_in_any_spelling_and_their_neighbours_are_not(names, seed, budget):
    options = [Option(name=name, type="int", default=5) for name in names.split()]
    assert (seed_option(options), budget_fields(options, ()).get("budget")) == (seed, budget)
