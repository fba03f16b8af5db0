import math
from functools import partial

import pytest
import torch
from torch import nn

from heliostat_algorithms.mup_transfer.config import MupConfig
from heliostat_algorithms.mup_transfer.coordinates import check_coordinates
from heliostat_algorithms.mup_transfer.models import Transformer, mlp
from heliostat_algorithms.mup_transfer.parameterization import parameterize
from heliostat_algorithms.mup_transfer.tasks import teacher_task
from heliostat_algorithms.mup_transfer.training import Trainer
from heliostat_algorithms.mup_transfer.transfer import wide_settings
from heliostat_base.errors import UsageError

MLP, TASK = partial(mlp, inputs=32, outputs=10), teacher_task(64, seed=0)


def uneven(width):
    """Its hidden matrix's fan-out grows as the square of the width."""
    return nn.Sequential(
        nn.Linear(32, width), nn.Linear(width, width * width // 32), nn.Linear(width * width // 32, 10)
    )


def settings_by_name(network, config):
    groups = network.optimizer(config).param_groups
    assert sum(len(group["params"]) for group in groups) == len(list(network.model.parameters()))
    group_of = {id(weight): group for group in groups for weight in group["params"]}
    return {name: group_of[id(weight)] for name, weight in network.model.named_parameters()}


def test_at_the_base_width_mup_is_sp():
    ours, standard = (Trainer(MLP, TASK, MupConfig(parameterization=each), 32) for each in ("mup", "sp"))
    assert [ours.descend(1) for _ in range(10)] == [standard.descend(1) for _ in range(10)]
    torch.testing.assert_close(ours.model.state_dict(), standard.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("optimizer", "factors"), [("adamw", [1, 1, 1 / 4, 1, 1, 1]), ("sgd", [4, 4, 16 / 4, 16, 16, 1])]
)
def test_each_parameter_has_the_tables_rate_and_a_constant_decay(optimizer, factors):
    config = MupConfig(optimizer=optimizer, lr=0.5, weight_decay=0.1)
    groups = settings_by_name(parameterize(uneven, config, 128), config)
    assert [group["lr"] for group in groups.values()] == [0.5 * each for each in factors]
    assert [group["lr"] * group["weight_decay"] for group in groups.values()] == pytest.approx([0.05] * 6)
    written = wide_settings(uneven, config, 128)["parameters"]
    assert {name: each["lr"] for name, each in written.items()} == {name: each["lr"] for name, each in groups.items()}


def test_variances_follow_the_table_and_the_readouts_bias_is_not_multiplied():
    network = parameterize(uneven, MupConfig(zero_readout=False), 128)
    first, hidden, readout = network.model
    base = 1 / math.sqrt(3 * 32)  # torch draws from U(-1/√fan-in, 1/√fan-in)
    deviations = [layer.weight.std().item() for layer in (first, hidden, readout)]
    assert deviations == pytest.approx([base, base / 2, base], rel=0.05)
    inputs = torch.ones(512)
    torch.testing.assert_close(readout(inputs), readout.weight @ inputs / 16 + readout.bias)


def test_attention_logits_scale_as_one_over_the_heads_size():
    model = parameterize(partial(Transformer, inputs=8, outputs=5), MupConfig(), 128).model
    assert model.blocks[0].attention.scaling == pytest.approx(math.sqrt(8) / 32)


def test_with_a_zero_readout_it_starts_at_chance_and_only_the_readout_moves():
    trainer = Trainer(MLP, TASK, MupConfig(), 128)
    before = {name: weight.clone() for name, weight in trainer.model.named_parameters()}
    assert trainer.descend(1) == pytest.approx(math.log(10))
    moved = [name for name, weight in trainer.model.named_parameters() if not weight.equal(before[name])]
    assert moved == ["readout.weight"]


def test_a_schedule_and_a_reload_keep_the_ratios():
    first, second = (Trainer(MLP, TASK, MupConfig(lr=1), 128) for _ in range(2))
    first.descend(0.5)
    second.load_state_dict(first.state_dict())
    second.descend(0.25)
    assert [group["lr"] for group in second.optimizer.param_groups] == [0.25, 0.25 / 4]


@pytest.mark.parametrize("settings", [{}, {"optimizer": "sgd", "lr": 0.1}])
def test_the_coordinate_check_passes_mup_and_fails_sp(settings):
    def check(parameterization):
        config = MupConfig(parameterization=parameterization, check={"multiples": [2, 4, 16]}, **settings)
        return check_coordinates(MLP, TASK, config)

    assert list(check("mup").slopes) == ["layer1", "layer2", "readout"]
    assert not check("mup").failing
    assert check("sp").failing


def test_the_check_finds_a_layer_that_scales_by_itself():
    class Amplified(nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs) * self.in_features / 32

    def faulty(width):
        return nn.Sequential(nn.Linear(32, width), Amplified(width, width), nn.Linear(width, 10))

    assert "1" in check_coordinates(faulty, TASK, MupConfig(check={"multiples": [1, 4]})).failing


@pytest.mark.parametrize(
    ("make_model", "message"),
    [
        (lambda width: width, "must return a torch.nn.Module"),
        (lambda width: nn.Linear(3, width), "Name the output module"),
        (lambda width: nn.Sequential(*(nn.Linear(2, 2) for _ in range(width // 32))), "same parameters"),
    ],
)
def test_a_model_without_a_width_is_refused(make_model, message):
    with pytest.raises(UsageError, match=message):
        parameterize(make_model, MupConfig(), 64)
