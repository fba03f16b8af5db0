"""The plain classifier and its blend, against scikit-learn and by hand."""

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from heliostat_algorithms.exemplar_selection.classifier import TextClassifier, one_hot, word_cosines
from heliostat_algorithms.exemplar_selection.config import SelectionConfig
from heliostat_algorithms.exemplar_selection.embeddings import TFIDF, Embeddings
from heliostat_algorithms.exemplar_selection.examples import generated_intents


def test_its_held_out_scores_are_those_of_refitting_without_each_example():
    examples = generated_intents(SelectionConfig(pool=30), 0).pool
    labels, similarity = sorted({each.target for each in examples}), Embeddings(TFIDF, [e.input for e in examples], [])
    fitted, held_out = TextClassifier.fitted(examples, labels, similarity)
    share, targets = fitted.embedder_share, one_hot(examples, labels)
    kernel = 1 + (1 - share) * word_cosines(examples, examples) + share * similarity(examples, examples)
    oracles = [KernelRidge(alpha=ridge, kernel="precomputed") for ridge in (0.03, 0.1, 0.3, 1)]
    refits = [cross_val_predict(each, kernel, targets, cv=LeaveOneOut()) for each in oracles]
    best = np.argmin([np.square(each - targets).sum() for each in refits])
    assert held_out == pytest.approx(refits[best], abs=1e-5)
    assert fitted.scores(examples, similarity) == pytest.approx(
        oracles[best].fit(kernel, targets).predict(kernel), abs=1e-5
    )


def test_a_blend_removes_the_models_bias_and_survives_a_failed_call():
    targets, plain = np.eye(2)[[0, 1, 0, 1]], TextClassifier(examples=[], embedder_share=0, coefficients=[])
    half_right, biased = np.eye(2)[[0, 1, 1, 0]], 2 * targets + [9, 0]
    blend = plain.blended(half_right, biased, targets)
    assert (blend.own_weight, blend.model_weight) == pytest.approx((0, 0.5))
    assert blend.choices(half_right, biased) == [0, 1, 0, 1]
    assert blend.model_copy(update={"own_weight": 1}).choices(half_right, np.full((4, 2), np.nan)) == [0, 1, 1, 0]
