"""The bottleneck, the baselines and the concepts, against closed forms and symmetries."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence

from heliostat_algorithms.infocons import report, scorers, shapes
from heliostat_algorithms.infocons.augmentation import Pairs
from heliostat_algorithms.infocons.bottleneck import Bottleneck, divergence, mix, moments, terms
from heliostat_algorithms.infocons.classifier import Classifier
from heliostat_algorithms.infocons.clouds import Cloud
from heliostat_algorithms.infocons.config import InfoConsConfig, LimeConfig, Method, PerturbationConfig, ViewConfig
from heliostat_algorithms.infocons.evaluation import coherence, perturb, removal_order
from heliostat_algorithms.infocons.experiment import Experiment
from heliostat_algorithms.infocons.explainer import Explainer, group
from heliostat_algorithms.infocons.geometry import gather, interpolate, ranked
from heliostat_algorithms.infocons.networks import build_classifier
from heliostat_algorithms.infocons.refining import areas, refine
from heliostat_base.errors import UsageError
from support.journals import FolderJournal

CLOUDS = torch.randn(3, 40, 3, generator=torch.Generator().manual_seed(0))
CLASSES = torch.tensor([0, 1, 2])
MODELS = ["pointnet", "dgcnn", "pointnet2"]
PLANTED = shapes.planted(240)
QUICK = {"steps": 4, "view": {"points": 32}, "baselines": [], "deletion": {"clouds": 6}, "perturbation": {"steps": 0}}
QUICK["method"] = "infocons"
OWN = {"model": f"{__name__}:Convolutional", "view": {"points": 32, "layer": "body.1", "channels_first": True}}


class Convolutional(nn.Module):
    """As public PointNets are written: channels first, in-place ReLU, and a tuple of outputs."""

    def __init__(self):
        super().__init__()
        self.body, self.out = nn.Sequential(nn.Conv1d(3, 8, 1), nn.BatchNorm1d(8), nn.ReLU(True)), nn.Linear(8, 3)

    def forward(self, points):
        return self.out(self.body(points).amax(2)).log_softmax(1), None


def split(model="pointnet"):
    torch.manual_seed(0)
    classifier = Classifier(build_classifier(InfoConsConfig(model=model, model_args={"width": 4}), 3), ViewConfig())
    return classifier, Bottleneck(classifier.probe(CLOUDS)[0], 8)


@pytest.mark.parametrize("model", MODELS)
def test_a_full_mask_leaves_the_logits_and_an_empty_one_does_not(model):
    classifier, _ = split(model)

    def masked(value):
        return classifier(CLOUDS, lambda _, z: mix(z, torch.full_like(z, value), torch.randn_like(z)))

    assert torch.equal(masked(1), classifier(CLOUDS))
    assert not torch.allclose(masked(0), classifier(CLOUDS))


def test_the_kl_term_is_that_of_two_normals_and_the_gradient_stops_at_the_noise():
    z, mask, noise = CLOUDS.double(), torch.rand(3, 40, 3).double().requires_grad_(), torch.randn(3, 40, 3).double()
    mean, deviation = moments(z)
    exact = kl_divergence(Normal(mask * z + (1 - mask) * mean, (1 - mask) * deviation), Normal(mean, deviation))
    torch.testing.assert_close(divergence(z, mask, mean, deviation), exact.mean())
    assert divergence(z, 0 * mask, mean, deviation) == 0
    for stop, expected in (True, z), (False, z - noise):
        torch.testing.assert_close(
            torch.autograd.grad(mix(z, mask, noise, stop_gradient=stop).sum(), mask)[0], expected
        )


def test_the_batchs_moments_do_not_tell_its_clouds_apart():
    mean, deviation = moments(CLOUDS + torch.arange(3.0)[:, None, None], "batch")
    pooled = (CLOUDS + torch.arange(3.0)[:, None, None]).flatten(0, 1)
    torch.testing.assert_close(mean, pooled.mean(0)[None, None])
    torch.testing.assert_close(deviation, pooled.std(0, correction=0)[None, None] + 1e-3)


def test_a_dead_channel_gives_no_nan():
    classifier, bottleneck = split()
    classifier.module.point3.norm.bias.data[0] = -1e3
    sum(terms(bottleneck, classifier, CLOUDS, CLASSES).values()).backward()
    assert all(each.grad.isfinite().all() for each in bottleneck.parameters())


@pytest.mark.parametrize("model", MODELS)
def test_scores_follow_their_points_and_ignore_the_rest_of_the_batch(model):
    (classifier, bottleneck), order = split(model), torch.randperm(40)
    scores = bottleneck.score(classifier, CLOUDS)
    assert 0 < scores.min() < scores.max() < 1
    assert torch.equal(bottleneck.score(classifier, CLOUDS), scores)
    torch.testing.assert_close(bottleneck.score(classifier, CLOUDS[1:2, order]), scores[1:2, order], rtol=0, atol=1e-6)


def test_interpolation_keeps_constants_the_range_and_the_centres_own_values():
    values = torch.rand(3, 10)
    found = interpolate(values, CLOUDS[:, :10], CLOUDS)
    torch.testing.assert_close(found[:, :10], values)
    assert values.min() - 1e-6 <= found.min() <= found.max() <= values.max() + 1e-6
    torch.testing.assert_close(interpolate(torch.full((3, 10), 0.3), CLOUDS[:, :10], CLOUDS), torch.full((3, 40), 0.3))


def test_pointnet_needs_only_its_critical_points():
    classifier, _ = split()
    critical = classifier.score(CLOUDS[:1], scorers.channels_won)[0] > 0
    assert critical.sum() <= 16
    torch.testing.assert_close(classifier(CLOUDS[:1, critical]), classifier(CLOUDS[:1]))


def test_pcsam_is_the_loss_s_slope_towards_the_median():
    classifier, cloud = split()[0].double(), CLOUDS[:1].double()
    scores = scorers.pcsam(classifier, cloud, CLASSES[:1])[0]
    point, moved = scores.abs().argmax(), cloud.clone()
    outward = cloud[0, point] - cloud[0].median(0).values
    moved[0, point] -= 1e-6 * outward
    before, after = (nn.functional.cross_entropy(classifier(each), CLASSES[:1]).item() for each in (cloud, moved))
    assert scores[point].item() == pytest.approx((after - before) / 1e-6 * outward.norm().item(), rel=1e-3)


class Highest(nn.Sequential):
    def forward(self, points):
        top = super().forward(points)[..., 2].amax(1)
        return torch.stack([top - 6, 0 * top], 1)


def test_the_areas_by_hand():
    cloud, classifier = torch.zeros(1, 40, 3), Highest(nn.Identity())
    cloud[0, 9, 2] = 6  # the tenth in the order, so among the top 12, 16 and 20, but not the top 4 or 8
    inserted, deleted = areas(classifier, cloud, CLASSES[:1], torch.arange(40)[None], 0.5)
    without = 1 / (1 + np.exp(6))
    assert [inserted.item(), deleted.item()] == pytest.approx([0.3 + 0.4 * without, 0.2 + 0.6 * without])


def test_refining_takes_the_better_start_and_improves_on_a_poor_one():
    torch.manual_seed(0)
    clouds, classifier = CLOUDS.clone(), Highest(nn.Identity())
    clouds[:, 17, 2] = 12
    right, wrong, classes = clouds[..., 2], -clouds[..., 2], 0 * CLASSES
    assert refine(classifier, clouds, classes, [wrong, right], 0.5, 20).argmax(1).tolist() == [17] * 3
    assert refine(classifier, clouds, classes, [wrong], 0.5, 10).argmin(1).tolist() == [17] * 3
    middling = torch.arange(40.0).expand(3, -1)  # the deciding point is just outside the top half
    assert (refine(classifier, clouds, classes, [middling], 0.5, 3000).topk(20).indices == 17).any(1).all()


def test_the_default_delivers_the_most_faithful_on_validation_whatever_the_test_clouds_are(tmp_path):
    settings = {
        "method": "best",
        "baselines": ["random", "radius"],
        "refining_queries": 150,
        "model_args": {"width": 8},
    }
    config = InfoConsConfig(**QUICK | settings | {"classifier": {"steps": 30}})
    training = [replace(each, is_test=False) for each in PLANTED[:30]]
    outcome, other = (
        Experiment(config, training + [replace(each, is_test=True) for each in test]).run()
        for test in (PLANTED[30:36], PLANTED[36:42])
    )
    assert list(outcome.candidates) == ["infocons", "refined", "radius"]
    assert outcome.candidates == other.candidates
    assert outcome.explainer.card.method == max(outcome.candidates, key=outcome.candidates.get) == "refined"
    assert [row["scores"] for row in report.table(outcome) if row["delivered"]] == ["refined"]
    outcome.explainer.save(tmp_path)
    loaded = Explainer.load(tmp_path)
    np.testing.assert_array_equal(loaded.explain(PLANTED[0]).scores, outcome.explainer.explain(PLANTED[0]).scores)
    explained = {}
    for method in get_args(Method):
        card = loaded.card.model_copy(update={"method": method, "lime": LimeConfig(clusters=4, queries=8)})
        explained[method] = tuple(replace(loaded, card=card).explain(PLANTED[0]).scores)
    assert len(set(explained.values())) == len(explained)


def test_lime_finds_the_one_point_that_decides():
    cloud = CLOUDS[:1].clone()
    cloud[0, 17, 2] = 12
    classifier = Classifier(Highest(nn.Identity()), ViewConfig(layer="0"))
    scores = scorers.lime(classifier, LimeConfig(clusters=10, queries=300), cloud, CLASSES[:1])[0]
    assert (scores > 0.8).nonzero().tolist() == [[17]]
    assert scores.abs().sort().values[-2] < 0.1


def test_removal_rescores_what_is_left_and_takes_no_point_twice():
    def radius(clouds, _):
        return (clouds - clouds.mean(1, keepdim=True)).norm(dim=-1)

    assert torch.equal(removal_order(radius, CLOUDS, CLASSES, 20, 1), ranked(radius(CLOUDS, None)))
    order, left = removal_order(radius, CLOUDS, CLASSES, 20, 30), list(range(40))
    assert (order.sort().values == torch.arange(40)).all()
    for point in order[0, :20]:
        assert point == left.pop(radius(CLOUDS[:1, left], None).argmax())


def test_coherence_is_a_fifth_by_chance_and_high_for_a_patch():
    clouds = torch.rand(20, 200, 3)
    assert coherence(clouds, ranked(torch.zeros(20, 200))) == pytest.approx(0.2, abs=0.03)
    assert coherence(clouds, ranked(-clouds.norm(dim=-1))) > 0.75


def test_a_perturbation_moves_only_its_points_within_eps_and_raises_the_loss():
    classifier, _ = split()
    labels, movable = classifier(CLOUDS).argmax(1), ranked(classifier.score(CLOUDS, scorers.channels_won))[:, :4]
    moved = perturb(classifier, CLOUDS, labels, movable, PerturbationConfig(eps=0.2))
    assert (moved - CLOUDS).abs().max() == pytest.approx(0.2, abs=1e-6)
    assert (moved != CLOUDS).any(-1).sum() == (gather(moved, movable) != gather(CLOUDS, movable)).any(-1).sum()
    assert nn.functional.cross_entropy(classifier(moved), labels) > nn.functional.cross_entropy(
        classifier(CLOUDS), labels
    )


def test_a_guided_mixture_keeps_each_cloud_s_top_point():
    torch.manual_seed(0)
    pairs, scores = Pairs.draw(CLOUDS, 20), nn.functional.one_hot(torch.tensor([5, 6, 7]), 40).float()
    mixed, targets = pairs.mix(torch.arange(20), CLOUDS, CLASSES, scores, 3, bandwidth=0.01)
    torch.testing.assert_close(targets.sum(1), torch.ones(20))
    for cloud, target, first, second in zip(mixed, targets, pairs.first, pairs.second, strict=True):
        assert target[first] * target[second] > 0
        assert (cloud - CLOUDS[first, 5 + first]).norm(dim=1).min() < 1e-5
        assert (cloud - CLOUDS[second, 5 + second]).norm(dim=1).min() < 1e-5


def test_concepts_are_the_connected_pieces_of_each_level_by_falling_score():
    points = np.arange(60.0)[:, None] * [1, 0, 0]
    assert group(points, np.repeat([0.8, 0.1, 0.9], 20), 2).tolist() == [1] * 20 + [2] * 20 + [0] * 20
    assert group(points, np.ones(60), 4).tolist() == [0] * 60


def test_it_finds_a_planted_rod_and_explains_a_cloud_in_the_user_s_own_order(tmp_path):
    settings = {"steps": 100, "view": {"points": 128}, "classifier": {"steps": 100}, "model_args": {"width": 16}}
    outcome = Experiment(InfoConsConfig(**QUICK | settings), PLANTED).run()
    assert report.table(outcome)[1]["scores"] == "infocons"
    assert outcome.scorers["infocons"]["auroc"] > 0.95
    outcome.explainer.save(tmp_path)

    surveyed = np.vstack([np.full((1, 3), np.nan), *[PLANTED[0].points] * 3]) * 50 + [4e5, 5e6, 100]
    found = Explainer.load(tmp_path).explain(Cloud("=survey/../1", surveyed))
    assert (found.prediction, found.members[0]) == ("x", -1)
    assert found.scores[1:25].mean() > 3 * found.scores[25:129].mean()
    assert [each.points for each in found.concepts] == np.bincount(found.members[1:]).tolist()

    report.write_explanations([found], tmp_path)
    (file,) = (tmp_path / "explanations").iterdir()
    vertices = pytest.importorskip("plyfile").PlyData.read(file)["vertex"]
    np.testing.assert_array_equal([vertices["y"], vertices["score"]], [surveyed[:, 1], found.scores])


def test_a_mask_that_closes_everywhere_is_flagged():
    config = InfoConsConfig(**QUICK | {"steps": 40, "beta": 1e4, "lr": 0.05, "classifier": {"steps": 20}})
    outcome = Experiment(config, PLANTED[:30]).run()
    assert outcome.is_flat
    assert report.table(outcome)[1]["scores"].startswith(("infocons (FLAT", "infocons (LOST"))


def test_a_user_s_model_is_explained_on_unlabelled_clouds_and_left_as_it_was(tmp_path):
    before = Convolutional().state_dict()
    torch.save({"model_state_dict": {f"module.{name}": value for name, value in before.items()}}, tmp_path / "a.pth")
    clouds = [Cloud(each.name, each.points) for each in PLANTED[:20]]
    config = InfoConsConfig(**QUICK | OWN | {"baselines": ["pcsam"]})
    outcome = Experiment(config, clouds, weights=str(tmp_path / "a.pth")).run()
    torch.testing.assert_close(outcome.explainer.classifier.module.state_dict(), before, rtol=0, atol=0)
    assert outcome.accuracy == 1
    outcome.explainer.save(tmp_path)
    with pytest.raises(UsageError, match="Pass that model"):
        Explainer.load(tmp_path)
    again = Explainer.load(tmp_path, Convolutional()).explain(clouds[0])
    np.testing.assert_array_equal(again.scores, outcome.explainer.explain(clouds[0]).scores)


def test_a_run_resumes_from_any_checkpoint_to_the_same_bits(tmp_path):
    settings = {"classifier": {"steps": 2}, "steps": 2, "augmentation": {"steps": 2, "mixtures": 5}}
    config = InfoConsConfig(**QUICK | settings)
    whole = Experiment(config, PLANTED[:20], journal=FolderJournal(tmp_path)).run()
    for step in sorted(int(folder.name) for folder in tmp_path.iterdir())[::2]:
        resumed = Experiment(config, PLANTED[:20], journal=FolderJournal(tmp_path, step)).run()
        for part in (lambda each: each.explainer.bottleneck, lambda each: each.tuned["guided"][0]):
            torch.testing.assert_close(part(resumed).state_dict(), part(whole).state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "clouds", "message"),
    [
        ({"view": {"layer": "head"}}, PLANTED[:9], "features for each point"),
        ({"view": {"layer": "nothing"}}, PLANTED[:9], "out of point1"),
        (OWN | {"view": {"layer": "body"}}, PLANTED[:9], "view.channels_first"),
        (OWN, shapes.objects(2, 40), "6 classes, and the model gives 3"),
        ({"model_args": {"depth": 1}}, PLANTED[:9], "model_args"),
        ({}, [Cloud("a", CLOUDS[0].numpy())] * 9, "two classes or more"),
        ({}, [*PLANTED[:9], Cloud("loose", CLOUDS[0].numpy())], "loose has no class"),
        ({}, [*PLANTED[:9], Cloud("tiny", CLOUDS[0, :3].numpy(), "x")], "tiny has 3 finite points"),
        ({}, PLANTED[:1], "at least three clouds"),
    ],
)
def test_bad_input_is_refused_before_any_training(settings, clouds, message):
    with pytest.raises(UsageError, match=message):
        Experiment(InfoConsConfig(**QUICK | settings), clouds)
