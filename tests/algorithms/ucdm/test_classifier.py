"""The heads, confident labelling and the protocol, against values worked by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from heliostat_algorithms.common.images import Images
from heliostat_algorithms.common.stages import Stages
from heliostat_algorithms.ucdm.classifier import Classifier
from heliostat_algorithms.ucdm.config import UCDMConfig
from heliostat_algorithms.ucdm.experiment import Experiment
from heliostat_algorithms.ucdm.network import Logits, OpenSetNetwork, triple_losses
from heliostat_algorithms.ucdm.pairs import Pairs
from heliostat_algorithms.ucdm.protocol import Task, balance
from heliostat_algorithms.ucdm.training import Learner, with_new_labels
from heliostat_base.errors import UsageError

DIGITS = Images.digits()


def test_the_two_views_by_hand():
    logits = Logits(torch.tensor([[0.75, 0.25]]).log(), torch.tensor([[0.9, 0.2]]).logit(), torch.zeros(1, 2))
    torch.testing.assert_close(torch.cat(logits.views()), torch.tensor([[0.69, 0.23, 0.08], [0.675, 0.05, 0.275]]))
    assert [logits.confident(each).item() for each in (0.98, 0.68, 0.6)] == [-1, -1, 0]
    for view in Logits(*30 * torch.randn(3, 5, 1000)).views():
        torch.testing.assert_close(view.sum(1), torch.ones(5))
    assert 100 * balance([0, 1, 1]) == pytest.approx(8.93, abs=0.005)


def test_the_loss_of_zero_logits_and_whose_head_it_moves():
    values = torch.zeros(2, 3, 1, 5, requires_grad=True)
    triple = Logits(*values[0]), Logits(*values[1]), torch.tensor([3])
    assert triple_losses(*triple, 1.5, 2).item() == pytest.approx(2 * 1.5 * math.log(2) + 2 * 2 * math.log(5))
    assert torch.autograd.grad(triple_losses(*triple, 1, 0).sum(), values)[0].nonzero()[:, -1].tolist() == [3] * 4


def test_labels_are_permanent_and_other_is_capped():
    labels, proposed = torch.tensor([0, 2, *[-1] * 9]), torch.tensor([1, 1, 0, 1, 1, 2, 2, 2, 2, 2, -1])
    after = with_new_labels(labels, proposed, 2)
    assert (after[:5].tolist(), sorted(after[5:].tolist())) == ([0, 2, 0, 1, 1], [-1, -1, -1, -1, 2, 2])
    assert with_new_labels(labels, torch.full([11], 2), 2).tolist() == labels.tolist()


def test_each_group_gives_its_own_kind_of_triple():
    """A real image is its row, a positive is 100 + 10 × row + class, and a negative is 100 more."""
    real, made = (
        np.arange(3, dtype=np.uint8).reshape(3, 1, 1, 1),
        np.uint8([[100, 101], [110, 111], [120, 121]]).reshape(3, 2, 1, 1, 1),
    )
    learner = Learner(OpenSetNetwork("mlp", (1, 1, 1), 2), real, Pairs(made, made + 100), UCDMConfig(), "ucdm")
    learner.labels[:] = torch.tensor([-1, 1, 2])
    found = [
        set(
            zip(
                *((255 * each).round().flatten().tolist() for each in (positives, negatives)),
                classes.tolist(),
                strict=True,
            )
        )
        for positives, negatives, classes in learner.triples(torch.arange(3))
    ]
    assert found == [{(100, 200, 0), (101, 201, 1)}, {(1, 211, 1)}, {(120, 2, 0), (121, 2, 1)}]


@pytest.mark.parametrize("backbone", ["mlp", "wide_resnet"])
def test_a_prediction_ignores_the_rest_of_its_batch(backbone):
    network, pixels = OpenSetNetwork(backbone, (1, 8, 8), 2), torch.from_numpy(DIGITS.pixels[:4])
    torch.testing.assert_close(network.judge(pixels).yes[:1], network.judge(pixels[:1]).yes)
    assert network.training
    assert backbone == "mlp" or round(sum(each.numel() for each in network.parameters()), -4) == 1_470_000


@pytest.mark.parametrize("mismatch", [0, 0.2, 0.6])
def test_the_protocols_parts_are_apart_and_mixed_as_asked(mismatch):
    task = Task.of_labelled(DIGITS, UCDMConfig(protocol={"mismatch": mismatch}), 3, trains_generator=True)
    parts, labels = (
        [set(each.names) for each in (task.folder, task.test, task.for_generator)],
        task.folder.labels.astype(str),
    )
    assert (len(set.union(*parts)), len(parts[1]), len(parts[2])) == (sum(map(len, parts)), 497, 600)
    assert (len(task.classes), len(task.new_classes), np.isin(labels, task.new_classes).sum()) == (2, 2, 0)
    assert len(labels) == math.ceil(round(np.isin(labels, task.classes).sum() / (1 - mismatch), 6))
    with pytest.raises(UsageError, match="needs known images and"):
        Task.of_labelled(DIGITS, UCDMConfig(protocol={"mismatch": 0.95}), 3, trains_generator=True)


def test_with_perfect_pairs_it_learns_without_the_hidden_labels_and_saves(tmp_path):
    config = UCDMConfig(classes=[0, 4], steps=150, baselines=["always_other"])
    task, rng = Task.of_labelled(DIGITS, config, 0, trains_generator=True), np.random.default_rng(0)
    pool, shape = (255 * task.for_generator.pixels).astype(np.uint8), (len(task.folder.pixels),)
    pairs = Pairs(
        *(
            np.stack([rng.choice(pool[(task.for_generator.labels == each) == kept], shape) for each in (0, 4)], 1)
            for kept in (True, False)
        )
    )
    shuffled = replace(task, folder=replace(task.folder, labels=rng.permutation(task.folder.labels)))
    outcome, blind = (Experiment(config, each, pairs, Stages(None, 0)).run() for each in (task, shuffled))
    assert outcome.labels == blind.labels
    figures = outcome.figures["ucdm"]
    assert min(figures["balance"], figures["label_precision"]) > 0.9 > blind.figures["ucdm"]["label_precision"]
    assert outcome.figures["always_other"]["balance"] == pytest.approx(0.0893, abs=1e-4)

    outcome.classifier.save(tmp_path)
    larger_and_coloured = task.folder.pixels.repeat(2, 2).repeat(2, 3).repeat(3, 1)
    assert Classifier.load(tmp_path).predict(larger_and_coloured)["prediction"] == outcome.labels["prediction"]
