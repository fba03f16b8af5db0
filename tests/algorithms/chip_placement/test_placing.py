"""Measures, potentials, the denoiser, the sampler and the legaliser, against plain loops, autograd and shapely."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch

from heliostat_algorithms.chip_placement import baselines
from heliostat_algorithms.chip_placement.circuit import Circuit, net_arrays
from heliostat_algorithms.chip_placement.config import GeneratorConfig, SamplingConfig
from heliostat_algorithms.chip_placement.denoiser import Denoiser, Graph
from heliostat_algorithms.chip_placement.generator import draw_circuit
from heliostat_algorithms.chip_placement.legaliser import annealed, legalise, refine
from heliostat_algorithms.chip_placement.potentials import Scaled, overlap, scaled_centres, wirelength
from heliostat_algorithms.chip_placement.sampling import sample
from heliostat_base.errors import UsageError

each_seed = pytest.mark.parametrize("seed", range(6))


def generated(seed, **settings):
    return draw_circuit(GeneratorConfig(**settings), np.random.default_rng(seed))


def scattered(seed):
    """On a die that is neither square nor at the origin, with two fixed blocks."""
    circuit, stretch = generated(seed), np.array([3.0, 0.7])
    circuit = replace(
        circuit,
        **{name: getattr(circuit, name) * stretch for name in ("sizes", "pin_offsets")},
        **{name: getattr(circuit, name) * stretch + 5 for name in ("corners", "die")},
        fixed=circuit.fixed | np.isin(np.arange(len(circuit.fixed)), [1, 6]),
        may_rotate=bool(seed % 2),
        grid=np.array([1e-3, 0.004]),
    )
    return baselines.at_random(circuit, np.random.default_rng(seed))


def blocks(sizes, corners, side, nets=()):
    count = len(sizes)
    flags = np.zeros(count, bool), np.ones(count, bool), np.ones(count, bool), np.zeros(count, int)
    die = {"die": np.array([[0, 0], [side, side]], float), "grid": np.ones(2)}
    return Circuit(
        list("abcdefghi"[:count]), np.array(sizes, float), np.array(corners, float), *flags, **die, **net_arrays(nets)
    )


def union(circuit, chosen):
    boxes = shapely.box(*circuit.corners[chosen].T, *(circuit.corners + circuit.sizes)[chosen].T)
    return shapely.union_all(boxes) & shapely.box(*circuit.die.ravel())


def shapely_legality(circuit):
    free = union(circuit, circuit.movable) - union(circuit, circuit.obstacles)
    return free.area / circuit.sizes[circuit.movable].prod(1).sum()


def denoiser():
    torch.manual_seed(0)
    model = Denoiser("small")
    torch.nn.init.normal_(model.out.weight, std=0.1)
    return model


@each_seed
def test_a_generated_circuit_is_legal_and_wired(seed):
    circuit = generated(seed)
    assert (circuit.fault(), shapely_legality(circuit)) == (None, pytest.approx(1))
    assert set(circuit.pin_objects) == set(range(len(circuit.names)))
    for net in np.split(circuit.pin_objects, circuit.net_starts[1:-1]):
        assert net[0] not in net[1:]
    on_edge = np.isclose(np.abs(circuit.pin_offsets), circuit.sizes[circuit.pin_objects] / 2)
    assert on_edge.any(1).all()


def test_a_short_length_scale_gives_short_wires():
    short, long = (
        np.mean([(c := generated(seed, scale=s, pads=0)).hpwl() / len(c.net_starts) for seed in range(9)])
        for s in (0.03, 1)
    )
    assert short < 0.7 * long


@each_seed
def test_measures_agree_with_a_loop_and_with_shapely(seed):
    circuit, total = scattered(seed), 0
    for start, end in itertools.pairwise(circuit.net_starts):
        xs, ys = zip(
            *(circuit.centres[circuit.pin_objects[pin]] + circuit.pin_offsets[pin] for pin in range(start, end)),
            strict=True,
        )
        total += max(xs) - min(xs) + max(ys) - min(ys)
    assert circuit.hpwl() == pytest.approx(total) == replace(circuit, corners=circuit.corners + 7).hpwl()
    assert circuit.legality() == pytest.approx(shapely_legality(circuit))
    x = scaled_centres(circuit)
    assert wirelength(Scaled.of(circuit), x, 0.0, 0 * x) * np.ptp(circuit.die, axis=0).mean() / 2 == pytest.approx(
        total
    )


def test_legality_and_turning_by_hand():
    assert blocks([[2, 2]] * 2, [[1, 1]] * 2, 9).legality() == 0.5
    turned = blocks([[4, 2]], [[0, 0]], 9, [[(0, 2, 1)]]).turned(np.array([True]))
    assert (turned.sizes.tolist(), turned.pin_offsets.tolist(), turned.orientations.tolist()) == (
        [[2, 4]],
        [[-1, 2]],
        [1],
    )


@each_seed
def test_the_gradients_are_autograds_with_the_other_object_held_still(seed):
    scaled = Scaled.of(circuit := scattered(seed))
    x, sizes = torch.tensor(1.2 * scaled_centres(circuit), requires_grad=True), torch.tensor(scaled.sizes)
    gaps, movable = (x[:, None] - x.detach()).abs() - (sizes[:, None] + sizes) / 2, torch.tensor(scaled.movable)
    depth, masses = (
        (-((15 * gaps).softmax(2).detach() * gaps).sum(2)).relu() * (1 - torch.eye(len(x))),
        sizes.prod(1).sqrt(),
    )
    shares = torch.where(movable, masses / (masses[:, None] + masses), 1)
    total = (depth.square() / 4 * shares)[movable].sum() + (x.abs() + sizes / 2 - 1).relu()[movable].square().sum() / 2
    gradient = np.zeros(x.shape)
    assert overlap(scaled, x.detach().numpy(), 15.0, 1.0, gradient) == pytest.approx(total.item())
    np.testing.assert_allclose(gradient, torch.autograd.grad(total, x)[0], atol=1e-9)

    x, direction = x.detach().numpy(), np.random.default_rng(0).normal(size=x.shape) * 1e-7
    before = wirelength(scaled, x, 1.0, gradient := 0 * x)
    assert wirelength(scaled, x + direction, 0.0, 0 * x) - before == pytest.approx(
        (gradient * direction).sum(), rel=1e-5
    )


def test_objects_well_apart_have_no_potential():
    x = scaled_centres(circuit := blocks([[2, 2]] * 2, [[1, 1], [6, 1]], 9))
    assert overlap(Scaled.of(circuit), x, 10.0, 1.0, 0 * x) == 0


@torch.no_grad()
def test_the_denoiser_follows_the_order_of_objects_and_ignores_other_circuits():
    model, circuit, other = denoiser(), generated(1, pads=0), Graph.of(scattered(3))
    order = np.random.default_rng(0).permutation(len(circuit.names))
    moved = replace(
        circuit,
        sizes=circuit.sizes[order],
        corners=circuit.corners[order],
        pin_objects=order.argsort()[circuit.pin_objects],
    )

    def outputs(*graphs):
        graph = Graph.join(graphs)
        return model(graph, graph.centres[: len(graph.owners)], torch.full([len(graphs)], 0.4))

    alone = outputs(Graph.of(circuit))
    torch.testing.assert_close(outputs(Graph.of(moved)), alone[order], atol=1e-5, rtol=0)
    assert len(other.fixed) > len(other.owners)  # it has pads
    torch.testing.assert_close(outputs(other, Graph.of(circuit)), torch.cat([outputs(other), alone]), atol=1e-5, rtol=0)


def test_with_the_true_velocity_the_sampler_returns_the_placement():
    def velocity(graph, x, times):
        angle = torch.pi / 2 * times[0]
        return (angle.cos() * x - graph.centres[: len(x)]) / angle.sin()

    (found,) = sample(
        velocity, [circuit := scattered(0)], [np.random.default_rng(0)], SamplingConfig(steps=20, inner_steps=0)
    )
    np.testing.assert_allclose(found.corners, circuit.corners, atol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"overlap_lr": 0.05}])
def test_guidance_removes_overlap_and_never_moves_what_is_fixed(settings):
    circuit, config = scattered(2), SamplingConfig(steps=40, **settings)
    guided, unguided, weightless = (
        sample(None, [circuit], [np.random.default_rng(0)], config.model_copy(update=change))[0]
        for change in ({}, {"inner_steps": 0}, {"wire_weight": 0, "overlap_weight": 0})
    )
    assert guided.legality() > unguided.legality() + 0.1
    np.testing.assert_equal(weightless.corners, unguided.corners)
    np.testing.assert_equal(guided.corners[circuit.fixed], circuit.corners[circuit.fixed])


@each_seed
def test_the_legaliser_is_exact_around_obstacles_and_on_the_grid(seed):
    circuit, rng = scattered(seed), np.random.default_rng(seed)
    proposals = circuit, baselines.greedily(circuit), annealed(circuit, 3000, rng)
    placements = [legalise(each, 200_000, rng) for each in proposals]
    placements.append(refine(placements[0], 3000, rng))
    for placed in placements:
        assert shapely_legality(placed) == pytest.approx(1, abs=1e-12)
        np.testing.assert_equal(placed.corners[circuit.fixed], circuit.corners[circuit.fixed])
        steps = (placed.corners - placed.die[0])[circuit.movable] / circuit.grid
        np.testing.assert_allclose(steps, steps.round(), atol=1e-9)
        assert legalise(placed, 0, rng) is placed
        assert circuit.may_rotate or not placed.orientations.any()
    assert max(each.hpwl() for each in placements[1:]) < placements[0].hpwl()


def test_the_legaliser_moves_least_fills_a_die_exactly_and_knows_when_it_cannot():
    rng, touching = np.random.default_rng(0), blocks([[4, 4]] * 3, [[0, 0], [3, 1], [12, 9]], 20)
    assert legalise(touching, 0, rng).corners.tolist() == [[0, 0], [4, 1], [12, 9]]
    assert shapely_legality(legalise(blocks([[3, 3]] * 9, [[3, 3]] * 9, 9), 100_000, rng)) == 1
    assert legalise(blocks([[6, 6]] * 2, [[0, 0]] * 2, 10), 2000, rng) is None
    with pytest.raises(UsageError, match="108% of the die"):
        legalise(blocks([[6, 6]] * 3, [[0, 0]] * 3, 10), 2000, rng)
    with pytest.raises(UsageError, match="a is larger than the die"):
        legalise(blocks([[11, 1]], [[0, 0]], 10), 2000, rng)
