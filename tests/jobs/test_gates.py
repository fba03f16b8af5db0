"""One quick gated claim of a method, run for real, with its control."""

import json

import pytest

from support.inline import Inline

QUICKEST = {
    "adaptive_gd": "the_counter_example",
    "async_sgd": "the_synchronous_step_is_safe",
    "kcenter": "close_on_clusters",
    "linear_q": "bounded_is_not_correct",
    "mup_transfer": "mup_passes_the_check",
    "ppo_scaling": "solves_cartpole",
    "ranking": "whole_rankings_keep_the_promise",
}
ON_RLLIB = ("linear_q", "ppo_scaling")


@pytest.mark.parametrize("method", QUICKEST)
def test_a_gate_holds_and_its_control_does_not(method, home, tmp_path, request):
    if method in ON_RLLIB:
        request.getfixturevalue("private_ray").connect()
    Inline().command("reproduce", method, "--only", QUICKEST[method], "--json", verdicts := tmp_path / "claims.json")
    (claim,) = json.loads(verdicts.read_text())["claims"]
    assert (claim["gated"], claim["verdict"], bool(claim["control"])) == (True, "holds", True), claim
