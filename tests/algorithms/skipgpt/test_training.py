from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from heliostat_algorithms.skipgpt.block import Routing
from heliostat_algorithms.skipgpt.comparison import Comparison
from heliostat_algorithms.skipgpt.config import LoraConfig
from heliostat_algorithms.skipgpt.engine import TorchEngine
from heliostat_algorithms.skipgpt.gates import Sampled, gumbel_difference
from heliostat_algorithms.skipgpt.lora import add_lora
from heliostat_algorithms.skipgpt.objective import Objective, take_step
from heliostat_algorithms.skipgpt.training import Stage, Trainer
from support.journals import FolderJournal

NOISE = gumbel_difference((8, 4, 16), torch.Generator().manual_seed(0))


class SavingEveryStep(FolderJournal):
    def steps(self, steps, checkpoint_every, training):
        for step in steps[self.resume_from or 0 :]:
            yield step
            with self.checkpoint(step) as folder:
                training.save(folder / "training")


def snapshot(model):
    return {name: value.clone() for name, value in model.state_dict().items()}


def changed(model, before):
    return {name for name, value in model.state_dict().items() if not torch.equal(value, before[name])}


def router_parameters(model):
    return [weight.requires_grad_() for router in model.routers.values() for weight in router.parameters()]


def gradient_of_step(model, objective, tokens, noise=NOISE, accumulation=1, real=None):
    """What plain SGD at rate one subtracts, and the step's metrics."""
    weights = router_parameters(model)
    before = torch.nn.utils.parameters_to_vector(weights).detach()
    optimizer = torch.optim.SGD(weights, lr=1.0)
    engine = TorchEngine(model, optimizer, batch_size=len(tokens), clip_norm=1e9, accumulation=accumulation)
    metrics = take_step(model, engine, objective, tokens, lambda rows: Sampled(noise[:, rows]), real=real)
    return before - torch.nn.utils.parameters_to_vector(weights).detach(), metrics


def test_each_stage_changes_only_its_own_weights(base, routed, small, windows, tokens):
    model, trainer = routed(base), Trainer(small(weight_decay=0.01, validate_every=9), windows, seed=0)
    before = snapshot(model)
    trainer.train(model, Stage("routers", 2, tunes_routers=True))
    assert changed(model, before) == {k for k in before if ".routers." in k and k.endswith(("weight", "bias"))}

    logits = model(tokens).logits
    add_lora(model, LoraConfig(), seed=0)
    assert torch.equal(model(tokens).logits, logits)
    before = snapshot(model)
    trainer.train(model, Stage("lora", 2, tunes_routers=False))
    assert changed(model, before) == {name for name in before if "lora_" in name}
    assert len(changed(model, before)) == 4 * 3 * 2


def test_dynamic_attention_leaves_the_mlp_routers_weights_alone(llama, routed, small, windows):
    model = routed(llama)
    before = snapshot(model)
    Trainer(small(dynamic="attention"), windows, seed=0).train(model, Stage("routers", 2, tunes_routers=True))
    moved = {name.partition("routers.")[2] for name in changed(model, before)}
    assert moved == {"0.weight", "0.bias", "1.bias"}


@pytest.mark.parametrize("accumulation", [1, 4])
@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("distillation", [0.0, 0.7])
def test_a_step_follows_the_loss_of_the_whole_batch(
    llama, routed, unwrapped, windows, accumulation, recompute, distillation
):
    model, tokens = routed(llama), windows.test
    weights = router_parameters(model)
    output = model(tokens, routing=Routing(Sampled(NOISE), gathered=False))
    by_row = torch.tensor(model.costs.shares("parameters")).float() @ (1 - output.gates.mean(2))
    # Between the rows' own sparsities, so that a penalty taken row by row would pull both ways.
    target = (by_row.mean() + by_row.max()).item() / 2
    predicted = output.logits[:, :-1].flatten(0, 1).log_softmax(-1)
    teacher = unwrapped(llama)(tokens).logits[:, :-1].flatten(0, 1).softmax(-1)
    cross_entropy = F.nll_loss(predicted, tokens[:, 1:].flatten())
    divergence = F.kl_div(predicted, teacher, reduction="batchmean")
    loss = (1 - distillation) * cross_entropy + distillation * divergence + 8 * (by_row.mean() - target).abs()
    expected = torch.cat([each.flatten() for each in torch.autograd.grad(loss, weights)])

    objective = Objective(target, "parameters", 8.0, distillation, recompute)
    gradient, metrics = gradient_of_step(routed(llama), objective, tokens, accumulation=accumulation)
    torch.testing.assert_close(gradient, expected)
    assert metrics == pytest.approx({"loss": cross_entropy.item(), "sparsity": by_row.mean().item()})


@pytest.mark.parametrize("sides", [(0, 5), (5, 0)], ids=["right", "left"])
def test_padding_changes_neither_loss_nor_sparsity(base, routed, windows, sides):
    objective, tokens = Objective(0.25, "parameters", 8.0), windows.test
    expected, expected_metrics = gradient_of_step(routed(base), objective, tokens)
    padded, noise, real = (F.pad(each, sides) for each in (tokens, NOISE, torch.ones_like(tokens)))
    gradient, metrics = gradient_of_step(routed(base), objective, padded, noise, real=real)
    assert metrics == pytest.approx(expected_metrics, rel=1e-5)
    torch.testing.assert_close(gradient, expected, atol=1e-4, rtol=0)


def test_recomputing_keeps_fewer_activations(llama, routed, windows):
    def elements_kept(recompute):
        model, sizes = routed(llama), []
        router_parameters(model)
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            model(windows.test, routing=Routing(Sampled(NOISE), gathered=False, recompute=recompute))
        return sum(sizes)

    assert elements_kept(True) < elements_kept(False) / 4


@pytest.mark.parametrize("estimator", ["gumbel", "trapezoid"])
def test_routers_find_the_modules_that_do_nothing(llama, unwrapped, small, windows, tmp_path, estimator):
    plain = unwrapped(llama)
    plain.model.layers[1].self_attn.o_proj.weight.zero_()
    plain.model.layers[2].mlp.down_proj.weight.zero_()
    plain.lm_head.weight.mul_(4)
    for part in plain, llama.tokenizer():
        part.save_pretrained(tmp_path)
    config = small(
        steps=60,
        batch_size=8,
        validate_every=60,
        budget_unit="modules",
        budget_weight=2.0,
        bias_lr=0.1,
        distillation=1.0,
        estimator=estimator,
        start={"warm": False},
        router={"keep_first": False},
    )
    # Text that the model itself wrote, so that it is the dense model that predicts it best.
    torch.manual_seed(0)
    text = plain.generate(windows.tuning[:512, :1].long(), do_sample=True, top_k=0, min_length=16, max_length=16)
    own = type(windows)(test=text[:32], validation=text[32:64], calibration=text[64:68], tuning=text[64:])
    outcome = Comparison(config, type(llama)(name=str(tmp_path)), own).run()
    assert set(np.flatnonzero(outcome.test.skip_rates > 0.5)) == {2, 5}
    assert outcome.metrics["skipgpt/perplexity"] < outcome.metrics["shortgpt/perplexity"]


@pytest.mark.slow
def test_a_run_resumes_to_the_same_result_from_any_stage(llama, small, windows, tmp_path):
    fits = {"bypass": {"rank": 2}, "settle": 0.05, "general_share": 0.3, "baselines": ["static"]}
    config = small(estimator="gumbel", lora={"steps": 4, "dropout": 0.1}, **fits)
    engine = partial(TorchEngine, accumulation=2)
    whole = SavingEveryStep(tmp_path)
    expected = Comparison(config, llama, windows, make_engine=engine, journal=whole).run()
    for step in 1, 4, 5, 8, 12:
        journal = SavingEveryStep(tmp_path, resume_from=step)
        outcome = Comparison(config, llama, windows, make_engine=engine, journal=journal).run()
        assert journal.rows == {key: value for key, value in whole.rows.items() if key[0] > step}
        assert np.array_equal(outcome.test.gates, expected.test.gates)


@pytest.mark.parametrize("target", [0.05, 0.95])
def test_far_from_the_budget_the_running_sign_gives_the_exact_step_in_fewer_passes(llama, routed, windows, target):
    gradients, passes = {}, []
    for exact in True, False:
        model = routed(llama)
        model.register_forward_hook(lambda *_, exact=exact: passes.append(exact))
        objective = Objective(target, "parameters", 8.0, exact_budget=exact)
        gradients[exact], _ = gradient_of_step(model, objective, windows.test, accumulation=4)
    assert torch.equal(gradients[True], gradients[False])
    assert (passes.count(True), passes.count(False)) == (8, 4)


def test_the_start_is_kept_when_training_only_harms(llama, small, windows, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.optim, "AdamW", partial(torch.optim.AdamW, maximize=True))
    journal = FolderJournal(tmp_path)
    outcome = Comparison(small(lora={"steps": 2, "lr": 0.01}), llama, windows, journal=journal).run()
    curve = [value for (_, name), value in journal.rows.items() if name == "skipgpt_lora/validation/perplexity"]
    assert curve[1] > curve[0] == journal.rows[7, "validation/perplexity"]
    assert outcome.metrics["skipgpt_lora/perplexity"] == outcome.metrics["skipgpt/perplexity"]
