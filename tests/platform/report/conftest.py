import math

import numpy as np
import pytest

from heliostat.results import ConfigResult, Curve, StudyResult, TrialResult
from heliostat.spec.objective import Objective


class Build:
    """Results as plain data. A score is a loss, or a dictionary of metrics."""

    @staticmethod
    def config(values, *scores, status="finished", **fields):
        trials = []
        for seed, score in enumerate(scores):
            metrics = score if isinstance(score, dict) else {"loss": score}
            curves = {name: Curve(np.arange(3), np.array([2, 1, last])) for name, last in metrics.items()}
            state = status if all(map(math.isfinite, metrics.values())) else "diverged"
            options = {"step": 2, "curves": curves.copy, **fields}
            trials.append(TrialResult(f"trial-{seed}", values, seed, state, metrics, **options))
        return ConfigResult(values, values, trials)

    @staticmethod
    def study(configs, objectives=None, **fields):
        objectives = objectives or [Objective("loss")]
        swept = dict.fromkeys(configs[0].values if configs else [], "")
        return StudyResult("abc123", "descent", "finished", objectives, configs, swept=swept, **fields)


@pytest.fixture
def build():
    return Build
