"""Attacks, losses and certificates, against closed forms and exhaustive search."""

import copy

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torch import nn
from torch.distributions import Categorical, kl_divergence

from heliostat_algorithms.common.images import Images, augment
from heliostat_algorithms.common.saving import save_weights
from heliostat_algorithms.common.settings import AugmentConfig
from heliostat_algorithms.robust_moe import certificates, losses, report
from heliostat_algorithms.robust_moe.attacks import PGD, CarriedAttack, audit, summed_loss
from heliostat_algorithms.robust_moe.certificates import certify
from heliostat_algorithms.robust_moe.config import Architecture, RobustMoEConfig
from heliostat_algorithms.robust_moe.experiment import Experiment
from heliostat_algorithms.robust_moe.mixtures import Dual, Mixture, as_dense, build_mixture
from heliostat_algorithms.robust_moe.saving import Saved, save_models
from heliostat_base.errors import UsageError
from support.journals import FolderJournal

IMAGES = 0.2 + 0.6 * torch.rand(24, 1, 8, 8, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(24) % 3
ATTACK = PGD(0.1, 0.25, 10)
DIGITS = Images.digits()
EXPERTS = {
    "mlp": {"width": 8},
    "cnn": {"width": 2},
    "resnet18": {"width": 2, "norm": "batch"},
    "vit": {"width": 8, "depth": 1, "heads": 2},
}
QUICK = {"steps": 2, "baselines": [], "attack": {"images": 16, "test_steps": 2}, "dual": {"dial": [], "joint_steps": 2}}


def mixture(expert="mlp", seed=0, sample=IMAGES, **settings):
    torch.manual_seed(seed)
    return build_mixture(Architecture(expert=expert, expert_args=EXPERTS[expert], **settings), sample, 3).eval()


def linear(weight, bias):
    layer = nn.Linear(1, len(weight))
    layer.weight.data, layer.bias.data = torch.tensor(weight)[:, None], torch.tensor(bias)
    return nn.Sequential(nn.Flatten(), layer)


def own_mixture():
    experts = nn.ModuleList(nn.Sequential(nn.Flatten(), nn.Linear(64, 10)) for _ in range(2))
    return nn.ModuleDict({"router": nn.Sequential(nn.Flatten(), nn.Linear(64, 2)), "experts": experts})


class Rescaling(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor, self.router, self.experts = factor, *own_mixture().values()

    def forward(self, images):
        return torch.cat([self.experts[self.router(each).argmax()](each) for each in self.factor * images[:, None]])


def test_pgd_lowers_a_linear_margin_by_eps_times_the_one_norm_and_keeps_to_the_box():
    model, labels = nn.Sequential(nn.Flatten(), nn.Linear(64, 2)), torch.zeros(24, dtype=torch.long)
    moved = ATTACK(model, IMAGES, lambda x: summed_loss(model(x), labels))
    fall = (model(moved) - model(IMAGES)).diff()
    torch.testing.assert_close(fall, 0.1 * model[1].weight.diff(dim=0).abs().sum().expand(24, 1))
    for each in PGD(0.5, 0.4, 5).iterates(IMAGES, lambda x: summed_loss(model(x), labels)):
        assert 0 <= each.min() <= each.max() <= 1
        assert (each - IMAGES).abs().max() <= 0.5 + 1e-6


def test_a_carried_attack_s_short_steps_add_up_to_the_worst_corner_for_each_image_alone():
    weight = torch.randn(1, 8, 8, generator=torch.Generator().manual_seed(0))
    attack, seen = CarriedAttack(PGD(0.1, 0.5, 1), (24, 1, 8, 8)), torch.arange(0, 24, 2)
    unseen = attack.state_dict()["offsets"][seen + 1]
    visits = [attack(nn.Identity(), seen, IMAGES[seen], lambda x: (x * weight).sum()) for _ in range(5)]
    corner = IMAGES[seen] + 0.1 * weight.sign()
    assert (visits[0] - corner).abs().max() > 0.1
    torch.testing.assert_close(visits[-1], corner)
    assert torch.equal(attack.state_dict()["offsets"][seen + 1], unseen)


def test_a_carried_attack_and_its_step_see_the_same_augmentation(monkeypatch, tmp_path):
    views = []

    def watched(images, config):
        views.append(augment(torch.arange(1.0, 65).view(1, 1, 8, 8).expand_as(images), config))
        return augment(images, config)

    monkeypatch.setattr("heliostat_algorithms.robust_moe.experiment.augment", watched)
    settings = {"method": "carried", "steps": 1, "carried_multiple": 2, "augment": {"flip": True, "shift": 1}}
    config = RobustMoEConfig(**QUICK | settings | {"dual": {"dial": [], "joint_steps": 0}})
    outcome = Experiment(config, DIGITS).run()
    _, first_attack, first_step, second_attack, second_step = views  # the standard mixture's step comes first
    assert torch.equal(first_attack, first_step)
    assert torch.equal(second_attack, second_step)
    assert not torch.equal(first_step[:50], second_step[:50])
    save_models(config, outcome, DIGITS, tmp_path)
    assert torch.equal(Saved.load(tmp_path).model()(IMAGES), outcome.robust(IMAGES))


def test_an_audit_leaves_the_model_as_it_was_and_finds_nothing_at_eps_0():
    model = mixture("resnet18", experts=2).train()
    model.experts[0].eval()
    before, modes = copy.deepcopy(model.state_dict()), [each.training for each in model.modules()]
    found = audit(model, IMAGES, LABELS, PGD(0, 0.25, 1))
    assert all(torch.equal(each, found["accuracy"]) for each in found.values())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [each.training for each in model.modules()] == modes
    assert all(each.grad is None for each in model.parameters())


def test_the_route_aware_attack_reaches_an_expert_that_plain_pgd_never_meets():
    """Above 0.5, the router picks an expert that is always wrong. The other's gradient points away from there."""
    experts = nn.ModuleList([linear([1.0, 0.0], [1.0, 0.0]), linear([0.0, 0.0], [0.0, 1.0])])
    model = Mixture(linear([0.0, 1.0], [0.0, -0.5]), experts, "frozen")
    images = torch.tensor([0.3, 0.4001]).view(2, 1, 1, 1)
    for attacked in (model, Dual(copy.deepcopy(model), model, 0.7, "logits")):
        torch.manual_seed(0)
        found = audit(attacked, images, torch.tensor([0, 0]), ATTACK)
        assert (found["plain_accuracy"].tolist(), found["robust_accuracy"].tolist()) == ([True, True], [True, False])
    found = audit(model, images, torch.tensor([0, 0]), ATTACK)
    assert (found["experts_attacked"].tolist(), found["router_attacked"].tolist()) == ([True, True], [True, False])


@pytest.mark.parametrize("expert", EXPERTS)
def test_dispatch_equals_a_loop_when_an_expert_gets_none_or_one(expert):
    model, chosen = mixture(expert), torch.tensor([3, 0, 3, 2, 0, 3])
    looped = torch.cat([model.experts[number](image[None]) for number, image in zip(chosen, IMAGES, strict=False)])
    torch.testing.assert_close(model.dispatch(IMAGES[:6], chosen), looped)
    assert model.train().dispatch(IMAGES[:6], chosen).isfinite().all()


def test_rt_er_is_at_plus_a_kl_term_on_the_second_choice_alone():
    model = mixture()

    def loss(method, beta):
        torch.manual_seed(1)
        return losses.training_loss(method, model, IMAGES, LABELS, ATTACK, beta)

    assert loss("rt_er", 0) == loss("at", 6) < loss("rt_er", 3)
    torch.testing.assert_close(loss("rt_er", 6) - loss("at", 0), 2 * (loss("rt_er", 3) - loss("at", 0)))
    losses.expert_term(model, IMAGES[:1], LABELS[:1], ATTACK).backward()
    moved = [number for number, each in enumerate(model.experts) if each[-1].weight.grad is not None]
    assert moved == [model.router(IMAGES[:1])[0].argsort()[-2]]
    clean, attacked = torch.randn(2, 5, 3)
    exact = kl_divergence(Categorical(logits=clean), Categorical(logits=attacked)).mean()
    torch.testing.assert_close(losses.divergence(clean, attacked), exact)


@pytest.mark.parametrize(("routing", "learns"), [("frozen", False), ("learned", True), ("soft", True)])
def test_which_routers_get_a_gradient(routing, learns):
    model = mixture(routing=routing)
    torch.testing.assert_close(model(IMAGES), logits := model.train()(IMAGES))
    summed_loss(logits, LABELS).backward()
    assert (model.router[-1].weight.grad is not None) == learns


@pytest.mark.parametrize("mix", ["logits", "probabilities"])
def test_the_dial_s_ends_are_its_two_mixtures(mix):
    standard, robust = mixture(), mixture(seed=1, routing="soft")
    for alpha, end in (0, standard), (1, robust):
        torch.testing.assert_close(Dual(standard, robust, alpha, mix)(IMAGES).softmax(1), end(IMAGES).softmax(1))
    assert torch.equal(certify(Dual(standard, robust, 1, mix), IMAGES), certify(robust, IMAGES))
    assert (len(Dual(standard, robust, 1, mix).routes()), len(Dual(standard, mixture(), 1, mix).routes())) == (16, 4)


def test_radii_by_hand():
    def radius(alpha):
        return certificates.radius(torch.tensor([[0.9, 0.1]]), torch.tensor(2.0 + 2.0), alpha).item()

    assert [radius(1), radius(0.7), radius(0.5)] == pytest.approx([0.2, 0.26 / 2.8, 0])
    assert certify(mixture("vit"), IMAGES) is certify(Dual(mixture(), mixture(), 0.7, "logits"), IMAGES) is None


def test_a_route_holds_exactly_up_to_its_radius():
    model, images = mixture().double(), IMAGES.double()
    model.experts = nn.ModuleList(nn.Sequential(nn.Flatten(), nn.Linear(64, 3)).double() for _ in range(4))
    for expert in model.experts:
        expert[1].bias.data[0] = 1e3  # so that the router alone limits the radius
    weight, routes = model.router[-1].weight, model.router(images).argmax(1)
    steps = certify(model, images)[:, None, None] * (weight - weight[routes, None]).sign()  # towards each rival
    for factor, changes in (0.999, False), (1.001, True):
        moved = (images.view(24, 1, 64) + factor * steps).view(-1, 1, 8, 8)
        assert ((model.router(moved).argmax(1).view(24, 4) != routes[:, None]).any(1) == changes).all()


@pytest.mark.parametrize("routing", ["frozen", "soft"])
@pytest.mark.parametrize("alpha", [1, 0.9])
def test_no_point_of_a_dense_grid_within_a_radius_changes_class(routing, alpha):
    points = torch.rand(60, 1, 1, 2, generator=torch.Generator().manual_seed(0))
    standard, robust = (mixture(seed=seed, sample=points, routing=routing, experts=2) for seed in (0, 1))
    for expert in robust.experts:
        expert[-1].weight.data *= 8
    model, square = (
        Dual(standard, robust, alpha, "probabilities"),
        torch.cartesian_prod(*[torch.linspace(-1, 1, 25)] * 2),
    )
    radii = certify(model, points)

    def changes(factor):
        grid = points.view(60, 1, 2) + factor * radii[:, None, None] * square
        return (model(grid.view(-1, 1, 1, 2)).argmax(1).view(60, -1) != model(points).argmax(1)[:, None]).any()

    assert not changes(0.9999)
    assert changes(30)


@pytest.mark.parametrize("expert", ["cnn", "resnet18"])
def test_the_bound_on_a_convolutional_expert_is_above_its_gradients(expert):
    network = mixture(expert).experts[0].train()
    network(IMAGES)  # so that batch norm has statistics to fold in
    slopes = torch.autograd.functional.jacobian(lambda x: network.eval()(x).sum(0), IMAGES).flatten(2).abs().sum(2)
    assert (slopes.amax(1) <= certificates.spread(network, torch.ones(1, 1, 8, 8))[0]).all()


def test_augmentation_mirrors_shifts_and_blanks():
    flipped, shifted, cut = (
        augment(IMAGES, AugmentConfig(**each)) for each in ({"flip": True}, {"shift": 1}, {"cutout": 3})
    )
    mirrored = (flipped == IMAGES.flip(3)).flatten(1).all(1)
    assert 0 < mirrored.sum() < 24
    assert torch.equal(flipped[~mirrored], IMAGES[~mirrored])
    windows = nn.functional.pad(IMAGES, [1] * 4).unfold(2, 8, 1).unfold(3, 8, 1).flatten(1, 3)
    assert len((windows == shifted).flatten(2).all(2).nonzero()) == 24
    assert (cut == 0).sum((1, 2, 3)).tolist() == [9] * 24


def test_adversarial_training_helps_and_the_accuracies_are_ordered(tmp_path):
    config = RobustMoEConfig(steps=80, lr=0.02, method="labelled_other", baselines=[], experts=2, dual=QUICK["dual"])
    outcome = Experiment(config, DIGITS).run()
    for found in outcome.audits.values():
        assert (
            found.get("certified_accuracy", 0)
            <= found["robust_accuracy"]
            <= found["plain_accuracy"]
            <= found["accuracy"]
        )
    assert outcome.audits["labelled_other"]["robust_accuracy"] > outcome.audits["standard"]["robust_accuracy"] + 0.25
    assert report.table(outcome.audits)[0]["weak point"].startswith("experts")
    save_models(config, outcome, DIGITS, tmp_path)
    for choice, trained in ("robust", outcome.robust), ("joint", outcome.joint):
        assert torch.equal(Saved.load(tmp_path).model(choice)(IMAGES), trained(IMAGES))


def test_the_default_delivers_the_best_on_validation_whatever_the_test_labels_are(tmp_path):
    settings = {"steps": 30, "lr": 0.02, "baselines": ["dense", "at"], "dual": {"dial": [], "joint_steps": 0}}
    config = RobustMoEConfig(**settings, attack={"train_steps": 2, "test_steps": 3, "images": 200})
    is_test = np.arange(len(DIGITS.pixels)) < 100
    honest = Images(DIGITS.pixels, DIGITS.labels, is_test)
    mislabelled = Images(DIGITS.pixels, (DIGITS.labels + is_test) % 10, is_test)
    outcome, blind = (Experiment(config, images).run() for images in (honest, mislabelled))
    assert list(outcome.candidates) == ["standard", "rt_er", "dense", "at"]
    assert outcome.validation_accuracy == outcome.candidates["dense"] == max(outcome.candidates.values())
    assert (blind.method, blind.candidates) == ("dense", outcome.candidates)
    assert [row["model"] for row in report.summary(outcome) if row["delivered"]] == ["dense"]

    save_models(config, outcome, honest, tmp_path)
    named = Experiment(config.model_copy(update={"method": "dense", "baselines": []}), honest).run()
    assert torch.equal(Saved.load(tmp_path).model()(IMAGES), named.robust(IMAGES))


@pytest.mark.parametrize(
    "settings",
    [
        {"routing": "learned", "baselines": ["dense"]},
        {"method": "dense"},
        {"method": "carried", "steps": 5},
        {"method": "trades", "routing": "soft"},
    ],
)
def test_a_run_resumes_from_any_checkpoint_to_the_same_bits(settings, tmp_path):
    config = RobustMoEConfig(**QUICK | settings)
    whole = Experiment(config, DIGITS, journal=FolderJournal(tmp_path)).run()
    for step in sorted(int(folder.name) for folder in tmp_path.iterdir())[1::3]:
        resumed = Experiment(config, DIGITS, journal=FolderJournal(tmp_path, step)).run()
        last, expected = (each.joint or each.robust for each in (resumed, whole))
        torch.testing.assert_close(last.state_dict(), expected.state_dict(), rtol=0, atol=0)
        assert (resumed.audits, resumed.candidates) == (whole.audits, whole.candidates)


def test_a_user_s_mixture_is_audited_as_it_is(tmp_path):
    save_weights(own := own_mixture(), weights := tmp_path / "own.safetensors")
    config = RobustMoEConfig(**QUICK | {"steps": 0, "model": f"{__name__}:own_mixture"})
    outcome = Experiment(config, DIGITS, weights=str(weights)).run()
    torch.testing.assert_close(outcome.robust.state_dict(), own.state_dict(), rtol=0, atol=0)
    assert list(outcome.audits) == ["standard"]
    save_models(config, outcome, DIGITS, tmp_path)
    assert torch.equal(as_dense(Saved.load(tmp_path, config).model())(IMAGES), own["experts"][0](IMAGES))
    with pytest.raises(UsageError, match="Pass that"):
        Saved.load(tmp_path)
    with pytest.raises(UsageError, match="do not fit"):
        Experiment(RobustMoEConfig(), DIGITS, weights=str(weights))


def test_what_cannot_work_is_refused():
    with pytest.raises(ValidationError, match="second expert"):
        RobustMoEConfig(experts=1, baselines=[])
    Experiment(RobustMoEConfig(model=f"{__name__}:Rescaling", model_args={"factor": 1}), DIGITS)
    for settings, message in [
        ({"expert": "vit", "expert_args": {"patch": 3}}, "patch must divide"),
        ({"model": f"{__name__}:Rescaling", "model_args": {"factor": 2}}, "forward differs"),
        ({"model": "torch.nn:Flatten"}, "`router`"),
        ({"expert": "torch.nn:Linear", "expert_args": {"in_features": 3, "out_features": 10}}, r"shape \(1, 8, 8\)"),
    ]:
        with pytest.raises(UsageError, match=message):
            Experiment(RobustMoEConfig(**settings), DIGITS)
    with pytest.raises(UsageError, match="not normalised"):
        Images.of(np.random.default_rng(0).normal(size=(4, 8, 8)), None, False, None, "x.npz")
