import math

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import ndcg_score

from heliostat_algorithms.elmo.config import ElmoConfig
from heliostat_algorithms.elmo.dataset import LabelSet, Split
from heliostat_algorithms.elmo.evaluation import evaluate_commonest, inverse_propensities, recall_by_frequency, score
from heliostat_algorithms.elmo.labels import Tags, Vocabulary

TRUTH = Tags.of_numbers([[0, 3], [6], []], "truth").matrix
RANKED = np.array([[3, 1, 0, 2, 4], [0, 1, -1, -1, -1], [6, 5, 4, 3, 2]])
WEIGHTS = np.array([5.0, 1, 1, 2, 1, 1, 3])


def test_a_case_worked_by_hand():
    ndcg = (1 + 1 / 2) / (1 + 1 / math.log2(3)) / 3
    expected = {"precision_at_1": 1 / 3, "precision_at_3": 2 / 9, "precision_at_5": 2 / 15}
    expected |= {"ndcg_at_1": 1 / 3, "ndcg_at_3": ndcg, "ndcg_at_5": ndcg}
    expected |= {"psp_at_1": 2 / (5 + 3), "psp_at_3": 7 / 10, "psp_at_5": 7 / 10}
    assert score(RANKED, TRUTH, WEIGHTS) == pytest.approx(expected)
    label_rows = np.array([50, 0, 0, 2, 0, 0, 1])
    assert recall_by_frequency(RANKED, TRUTH, label_rows) == {"1-2": (0.5, 2), "30-99": (1.0, 1)}


def test_ndcg_is_scikit_learns_and_a_perfect_ranking_has_a_psp_of_one():
    generator = np.random.default_rng(0)
    truth, scores, weights = generator.random((60, 20)) < 0.2, generator.random((60, 20)), 1 + generator.random(20)
    metrics = score(np.argsort(-scores)[:, :5], csr_array(truth), weights)
    perfect = score(np.argsort(-weights * truth)[:, :5], csr_array(truth), weights)
    assert metrics["ndcg_at_1"] == pytest.approx(metrics["precision_at_1"])
    for k in 1, 3, 5:
        assert metrics[f"ndcg_at_{k}"] == pytest.approx(ndcg_score(truth, scores, k=k))
        assert perfect[f"psp_at_{k}"] == pytest.approx(1)


def test_a_label_seen_once_weighs_the_logarithm_of_the_rows():
    once, often = inverse_propensities(np.array([1, 10**9]), 1000, 0.55, 1.5)
    assert (once, often) == pytest.approx((math.log(1000), 1), abs=1e-3)


def test_the_floor_guesses_the_commonest_labels_that_are_not_filtered():
    labels = LabelSet(Vocabulary(list("abc"), False), np.array([1, 9, 5]), 10, np.arange(3))
    truth, blocked = (Tags.of_numbers(rows, "", 3).matrix for rows in ([[1], [2]], [[], [1]]))
    scored = evaluate_commonest(labels, Split(np.zeros((2, 1)), truth, blocked), ElmoConfig())
    assert scored.ranked.tolist() == [[1, 2, 0, -1, -1], [2, 0, -1, -1, -1]]
    assert scored.metrics["precision_at_1"] == 1
