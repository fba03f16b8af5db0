"""The bypass, the narrowed MLPs and the fixed gates, against least squares and brute force."""

import itertools

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from heliostat_algorithms.skipgpt import fitting, gaps, narrowing, pruning
from heliostat_algorithms.skipgpt.block import Routing
from heliostat_algorithms.skipgpt.evaluation import score_text
from heliostat_algorithms.skipgpt.gates import DENSE, Argmax, Given, Static
from heliostat_algorithms.skipgpt.model import SkipModel
from heliostat_algorithms.skipgpt.settling import settle
from heliostat_algorithms.skipgpt.start import start_routers
from heliostat_base.errors import UsageError

TEXT = torch.randint(256, (48, 16), generator=torch.Generator().manual_seed(5))


def fitted(plain, config, shut, **ridge):
    model = SkipModel(plain)
    start_routers(model, pruning.survey(model, TEXT, 48), config, seed=0)
    fitting.fit_bypasses(model, shut, TEXT, batch_size=20, **ridge)
    return model


def states(model, policy):
    seen = {}
    model(TEXT, routing=Routing(policy, observe=lambda module, *both: seen.update({module: both})))
    return {module: [each[:, 1:].flatten(0, 1) for each in both] for module, both in seen.items()}


def test_a_bypass_is_the_best_linear_map_of_its_rank(llama, unwrapped, small):
    shut = frozenset({2, 5})
    model = fitted(unwrapped(llama), small(bypass={"rank": 3}), shut, ridge=1e-9)
    dense, changed = states(model, DENSE), states(model, Static(shut))
    for module in 1, 5, 6:
        bypass, (before, after) = model.bypasses[module], changed[module]
        wanted = ((dense[module][1] if module in shut else after) - before).numpy()
        inputs = np.c_[torch.nn.functional.rms_norm(before, (32,)).double().numpy(), np.ones(len(before))]
        prediction = inputs @ np.linalg.lstsq(inputs, wanted)[0]
        left, sizes, right = np.linalg.svd(prediction - prediction.mean(0), full_matrices=False)
        expected = prediction.mean(0) + left[:, :3] * sizes[:3] @ right[:3]
        np.testing.assert_allclose(bypass(before), expected, atol=1e-3)


def test_each_gap_ends_at_the_least_squares_estimate_of_the_dense_state(llama, unwrapped, monkeypatch):
    monkeypatch.setattr(gaps, "RIDGE", 1e-9)
    model, mask = SkipModel(unwrapped(llama)), Static(frozenset({2, 3, 6, 7}))
    gaps.bridge_gaps(model, mask, pruning.survey(model, TEXT, 48), TEXT, 20)
    assert set(model.bypasses) == {3, 7}
    dense, changed = states(model, DENSE), states(model, model.policy)
    for first, last in (2, 3), (6, 7):
        before = changed[first][0]
        inputs = np.c_[torch.nn.functional.rms_norm(before, (32,)).double().numpy(), np.ones(len(before))]
        expected = inputs @ np.linalg.lstsq(inputs, (dense[last][1] - before).numpy())[0]
        np.testing.assert_allclose(changed[last][1] - before, expected, atol=1e-3)


def test_bypasses_agree_on_every_path_and_are_paid_for(base, unwrapped, small, tokens):
    model = fitted(unwrapped(base), small(bypass={"rank": 4}), frozenset())
    gates = Given(torch.rand(8, *tokens.shape, generator=torch.Generator().manual_seed(0)) < 0.5)
    masked = model(tokens, routing=Routing(gates, gathered=False)).logits
    assert (masked - SkipModel(unwrapped(base))(tokens, routing=Routing(gates)).logits).abs().max() > 0.01
    model.fold()
    torch.testing.assert_close(model(tokens, routing=Routing(gates)).logits, masked, atol=1e-4, rtol=0)

    model.language_model.set_attn_implementation("eager")
    policy = Argmax(4.0, opened=frozenset({0, 1}), shut=frozenset({2, 7}))
    with FlopCounterMode(display=False) as counter:
        rates = 1 - model(tokens[:1], routing=Routing(policy), use_cache=True).gates.double().mean((1, 2))
    assert counter.get_total_flops() / 12 == pytest.approx(model.costs.flops(rates, keys=12, policy=policy))
    assert model.costs.shares("parameters").sum() == pytest.approx(1 - 8 * 2 * 32 * 4 / model.costs.parameters.sum())


def test_a_bypass_as_large_as_its_module_is_refused(llama, small):
    with pytest.raises(UsageError, match=r"Lower bypass\.rank"):
        fitted(llama.load(), small(bypass={"rank": 33}), frozenset())


def test_neurons_go_in_the_order_that_refitting_each_choice_gives():
    rng, ridge = np.random.default_rng(0), 0.01
    inputs, old = rng.normal(size=(40, 9)) @ rng.normal(size=(9, 9)), rng.normal(size=(9, 3))
    rows = np.r_[inputs, np.diag(np.sqrt(ridge) * np.linalg.norm(inputs, axis=0))]

    def fit(columns):
        return np.linalg.lstsq(rows[:, list(columns)], rows @ old)

    columns = range(9)
    for count in 8, 7, 6, 5:
        columns = min(itertools.combinations(columns, count), key=lambda each: fit(each)[1].sum())
    kept, weights = narrowing.select_and_refit(torch.tensor(inputs.T @ inputs), torch.tensor(old), 5, ridge)
    assert tuple(kept.tolist()) == columns
    np.testing.assert_allclose(weights, fit(columns)[0], atol=1e-3)


def test_narrowing_merges_twin_neurons_without_loss(base, unwrapped, tokens):
    model = SkipModel(unwrapped(base))
    half = narrowing.neuron_count(model) // 2
    for block, name in itertools.product(model.blocks, model.family.mlp_inputs):
        layer = block.mlp.get_submodule(name)
        for values in narrowing._matrix(layer), *([] if layer.bias is None else [layer.bias]):
            values[half:] = values[:half]
    expected = model(tokens).logits
    narrowing.narrow(model, half, TEXT, 20, ridge=1e-4, stored=torch.float32)
    assert narrowing.neuron_count(model) == half
    torch.testing.assert_close(model.unwrap()(tokens).logits, expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("shut", [{0, 1}, {2, 4, 7}])
def test_shut_modules_decode_as_in_one_pass(base, routed, tokens, shut):
    model = routed(base)
    model.policy = Argmax(opened=frozenset({3}), shut=frozenset(shut))
    whole = model(tokens, routing=Routing(model.policy, gathered=False))
    assert whole.gates[3].all() and not whole.gates[list(shut)].any()
    steps = [model.language_model(tokens[:, :4], use_cache=True)]
    steps += [model.language_model(token, cache=steps[0].cache) for token in tokens[:, 4:].split(1, dim=1)]
    torch.testing.assert_close(torch.cat([step.logits for step in steps], dim=1), whole.logits, atol=1e-4, rtol=0)
    assert steps[0].cache.layers[min(shut) // 2].keys.numel() <= tokens.numel()


@pytest.mark.parametrize("options", [{"cache_implementation": "static"}, {"num_beams": 2}], ids=["static", "beams"])
def test_a_shut_first_attention_generates_with_each_cache_as_without_one(llama, routed, tokens, options):
    model = routed(llama)
    model.policy = Argmax(shut=frozenset({0, 4}))
    expected = model.generate(tokens, max_new_tokens=4, use_cache=False, num_beams=options.get("num_beams", 1))
    assert torch.equal(model.generate(tokens, max_new_tokens=4, **options), expected)


def test_settling_fixes_idle_routers_spares_the_first_token_and_keeps_the_budget(llama, routed, small):
    model = routed(llama)
    for module, margin in {0: 9, 1: 9, 2: -9, 4: -9}.items():
        model.routers[module].start_constant(margin)
    policy = settle(model, Argmax(), TEXT, np.arange(8) == 4, small(settle=0.05, sparsity=0.4))
    assert (policy.opened, policy.shut) == ({0, 1}, {2})
    score = score_text(model, TEXT, 48, policy)
    assert score.skip_rates @ model.costs.shares("parameters") == pytest.approx(0.4, abs=0.003)
    assert score.gates[4, :, 0].all()


def test_settling_leaves_enough_routers_to_meet_the_budget(llama, routed, small):
    model = routed(llama)
    policy = settle(model, Argmax(-1e3), TEXT, np.zeros(8, bool), small(settle=0.05))
    rates = score_text(model, TEXT, 48, policy).skip_rates
    assert rates @ model.costs.shares("parameters") == pytest.approx(0.25, abs=0.003)
