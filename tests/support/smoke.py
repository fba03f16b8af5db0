"""The stored curves of the `smoke` presets. After a change that is meant to move them, set HELIOSTAT_STORE_CURVES=1."""

import json
import os

import pytest

from support.commands import CHECKOUT

# SkipGPT's built-in text differs between Python releases.
VALUES = {"skipgpt": {"data": str(CHECKOUT / "LICENSE")}}


def curves(trial):
    """Each metric's values by step, without timings, which no seed fixes."""
    return {
        name: dict(zip(map(str, curve.steps), curve.values.tolist(), strict=True))
        for name, curve in sorted(trial.curves().items())
        if "second" not in name
    }


def assert_as_stored(name, trial):
    file, present = CHECKOUT / "tests/jobs/smoke_curves" / f"{name}.json", curves(trial)
    if os.environ.get("HELIOSTAT_STORE_CURVES"):
        rounded = {key: {step: float(f"{y:.7g}") for step, y in curve.items()} for key, curve in present.items()}
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(curve)}" for key, curve in rounded.items())
        file.write_text(f"{{\n{lines}\n}}\n")
    stored = json.loads(file.read_text())
    assert present.keys() == stored.keys()
    for metric, curve in stored.items():
        # Between AVX-512 and plain instructions, values differed by up to 0.4%. InfoCons' coherence counts the
        # neighbours of chosen points, and differed by 9%.
        tolerance = 0.2 if metric.endswith("/coherence") else 5e-3
        # Its faithfulness is the small difference of two areas near 0.33, and has their error: up to 0.0011.
        floor = 2e-3 if metric.endswith("/faithfulness") else 1e-6
        assert present[metric] == pytest.approx(curve, rel=tolerance, abs=floor, nan_ok=True), metric
