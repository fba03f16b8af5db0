"""One quick gated claim of a method, run for real, with its control.

The gates of chip_placement, comrl, gflownet and ucdm each take over two minutes, and are left to `heliostat reproduce`.
"""

import json

import pytest

from support.inline import Inline
from support.outside_data import needs_model, outside

QUICKEST = {
    "adaptive_gd": "the_counter_example",
    "async_sgd": "the_synchronous_step_is_safe",
    "elmo": "bibtex_fp32",
    "exemplar_selection": "fewer_gap_indices",
    "grokking": "separable_samples_stall",
    "infocons": "finds_the_planted_rod",
    "judge_tuning": "at_a_third_of_the_cost",
    "kcenter": "close_on_clusters",
    "linear_q": "bounded_is_not_correct",
    "mup_transfer": "mup_passes_the_check",
    "ppo_scaling": "solves_cartpole",
    "random_horizon": "deep_well_ends_well",
    "ranking": "whole_rankings_keep_the_promise",
    "robust_moe": "certificates_hold",
    "skipgpt": "matches_the_prototype",
}
ON_RLLIB = ("linear_q", "ppo_scaling", "random_horizon")
OUTSIDE_DATA = {"elmo": "bibtex", "judge_tuning": "llmbar", "skipgpt": "wikitext2"}


@pytest.mark.parametrize("method", QUICKEST)
def test_a_gate_holds_and_its_control_does_not(method, home, tmp_path, request):
    if method in OUTSIDE_DATA:
        outside(OUTSIDE_DATA[method])
    if method == "skipgpt":
        needs_model("HuggingFaceTB/SmolLM2-135M")
    if method in ON_RLLIB:
        request.getfixturevalue("private_ray").connect()
    Inline().command("reproduce", method, "--only", QUICKEST[method], "--json", verdicts := tmp_path / "claims.json")
    (claim,) = json.loads(verdicts.read_text())["claims"]
    assert (claim["gated"], claim["verdict"], bool(claim["control"])) == (True, "holds", True), claim
