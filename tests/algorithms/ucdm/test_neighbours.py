"""The kernel classifier, the nearest neighbour and the choice between candidates, against scikit-learn and by hand."""

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge

from heliostat_algorithms.ucdm.experiment import choose
from heliostat_algorithms.ucdm.neighbours import KernelClassifier, directions, nearest_neighbour, propagate
from heliostat_algorithms.ucdm.pairs import Pairs


def at_angles(degrees):
    radians = np.radians(np.asarray(degrees, np.float32))
    return np.stack([np.cos(radians), np.sin(radians)], -1)[..., None, None]


def test_labels_spread_along_a_cluster_to_images_that_no_positive_is_near():
    real = at_angles([*range(10), *range(40, 50)])
    positives, negatives = at_angles([[0]] * 20), at_angles([[45]] * 20)
    assert propagate(*map(directions, (real, positives, negatives))).tolist() == [0] * 10 + [1] * 10


def test_the_kernel_classifier_is_kernel_ridge_regression():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], 10)

    def drawn(kinds):
        return (np.eye(3, 6)[kinds] + 0.1 * rng.random((*kinds.shape, 6))).astype(np.float32)[..., None, None]

    added = np.tile([0, 1], (30, 1))
    erased = np.where(labels[:, None] == added, 2, labels[:, None])
    images, pairs = drawn(labels), Pairs(drawn(added), drawn(erased))
    model = KernelClassifier.fitted(images, pairs, np.arange(30))
    points = torch.cat([directions(each).view(-1, 6) for each in (images, pairs.positives, pairs.negatives)])
    targets = np.eye(3)[np.concatenate([labels, added.ravel(), erased.ravel()]), :2]
    oracle = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5 / model.width.item()).fit(points.double(), targets)
    fresh = drawn(labels)
    scores = model.similarities(directions(fresh)) @ model.weights
    assert scores.numpy() == pytest.approx(oracle.predict(directions(fresh).double()), abs=5e-3)
    assert model.judge(torch.from_numpy(fresh)).views()[0].argmax(1).tolist() == labels.tolist()
    assert model.judge(torch.eye(6)[5:, :, None, None]).views()[0].argmax(1).tolist() == [2]


def test_the_nearest_neighbour_refuses_what_is_further_than_the_examples_are_apart():
    opened, closed = nearest_neighbour(at_angles([0, 10, 60, 70]), np.array([0, 0, 1, 1]), 2, at_angles([19, 21, 55]))
    assert (opened.tolist(), closed.tolist()) == ([0, 2, 1], [0, 0, 1])


def test_only_a_clear_lead_on_the_held_out_pairs_displaces_the_first_candidate():
    first = np.array([0.5, 0.75] * 5)
    assert choose({"kernel": first, "ucdm": np.ones(10)}) == "ucdm"
    assert choose({"kernel": first, "ucdm": first + np.eye(10)[0] / 4}) == "kernel"
    assert choose({"kernel": first[:1], "ucdm": np.ones(1)}) == "kernel"
