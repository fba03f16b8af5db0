"""The coresets and Gonzalez's rule, against brute force."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from heliostat_algorithms.kcenter import points as points_module
from heliostat_algorithms.kcenter.config import GeneratedConfig, KCenterConfig
from heliostat_algorithms.kcenter.hashing import Hasher, cells_met
from heliostat_algorithms.kcenter.kernels import farthest_first
from heliostat_algorithms.kcenter.neighbours import Nearest
from heliostat_algorithms.kcenter.sampling import sample_by_guessing
from heliostat_algorithms.kcenter.selecting import method_for, reduce, select
from heliostat_algorithms.kcenter.sources import generate, of_array

ZIPF = generate(GeneratedConfig(rows=6000, dimensions=12, clusters=40))
CORESETS = [{"method": name, "size_rule": rule} for name in ("hashing", "sampling") for rule in ("budget", "guess")]
METHODS = [*CORESETS, *({"method": name} for name in ("gonzalez", "batched", "uniform", "grid", "random"))]
small_tables = (
    st.integers(1, 3)
    .flatmap(lambda width: st.lists(st.tuples(*[st.integers(-6, 6)] * width), min_size=1, max_size=12))
    .map(lambda rows: np.array(rows, float))
)


def cost(values, centres):
    return cdist(values, centres).min(axis=1).max()


def pick(values, seed=0, **config):
    return select(KCenterConfig(**config), of_array(values), seed=seed)


@pytest.mark.parametrize("width", [1, 3, 20])
def test_the_kernel_is_the_textbook_loop_and_each_answer_begins_the_next(width):
    values = np.random.default_rng(0).normal(size=(700, width))
    expected = [0]
    for _ in range(29):
        expected.append(cdist(values, values[expected]).min(axis=1).argmax())
    picked, radii = farthest_first(values, 30, 0)
    assert picked.tolist() == expected
    assert farthest_first(values, 29, 0)[0].tolist() == expected[:29]
    np.testing.assert_allclose(radii, [cost(values, values[expected[: k + 1]]) for k in range(30)])
    assert (np.diff(radii) <= 0).all()


@pytest.mark.parametrize("values", [ZIPF, ZIPF + 1e9, np.random.default_rng(0).normal(size=(3000, 70))])
@pytest.mark.parametrize("kept_rows", [[], [7, 3, 5]])
def test_batched_picks_are_the_plain_rules(values, kept_rows):
    points = of_array(values)
    kept = points.collect()[np.array(kept_rows)] if kept_rows else None
    plain, batched = (select(KCenterConfig(k=90, method=name), points, kept=kept) for name in ("gonzalez", "batched"))
    assert batched.centres.rows.tolist() == plain.centres.rows.tolist()
    assert (batched.radius, batched.lower_bound) == (plain.radius, plain.lower_bound)


def test_batched_picks_are_the_plain_rules_among_many_equal_distances():
    lattice = np.array(list(itertools.product(range(9), repeat=4)), float)
    plain, batched = (pick(lattice, k=120, method=name) for name in ("gonzalez", "batched"))
    farthest = [cost(lattice, batched.centres.points[:count]) for count in range(1, 121, 17)]
    assert farthest == pytest.approx(batched.radii[::17])
    assert batched.radius == plain.radius


def test_auto_is_exact_unless_that_is_too_dear_or_a_coreset_is_asked_for(monkeypatch):
    narrow, wide = of_array(ZIPF), of_array(np.ones((10, 64)))
    assert [method_for(KCenterConfig(), points) for points in (narrow, wide)] == ["gonzalez", "batched"]
    assert method_for(KCenterConfig(size_factor=5), narrow) == "hashing"
    assert method_for(KCenterConfig(k=10**6), of_array(np.zeros((500_000, 1)))) == "hashing"
    monkeypatch.setattr(points_module.Local, "streams", True)
    assert method_for(KCenterConfig(), wide) == "hashing"


@settings(max_examples=200)
@given(small_tables, st.integers(1, 5), st.sampled_from(METHODS), st.sampled_from([1, 2, 10]), st.integers(0, 5))
def test_the_certificate_is_sound(values, k, method, size_factor, seed):
    subsets = itertools.combinations(range(len(values)), min(k, len(values)))
    best = min(cost(values, values[list(subset)]) for subset in subsets)
    found = pick(values, seed, k=k, size_factor=size_factor, **method)
    assert pick(values, k=k, method="optimal").radius == pytest.approx(best)
    assert found.radius == pytest.approx(cost(values, values[found.centres.rows]))
    assert found.lower_bound <= best + 1e-9
    assert len(found.centres) == min(k, len(np.unique(values, axis=0)))
    if method["method"] in ("gonzalez", "batched"):
        assert found.radius <= 2 * best + 1e-9


@pytest.mark.parametrize("method", CORESETS)
def test_a_coreset_holds_distinct_input_rows_and_brackets_the_cost(method):
    values = np.vstack([ZIPF, ZIPF[:500]])
    found = pick(values, k=50, **method)
    coreset = found.coreset
    assert (coreset.points == values[coreset.rows]).all()
    assert len(np.unique(coreset.points, axis=0)) == len(coreset)
    assert method["size_rule"] == "guess" or 250 < len(coreset) <= 500
    assert found.radii[-1] - 1e-9 <= found.radius <= found.radii[-1] + cost(values, coreset.points) + 1e-9
    assert (
        found.radius < 1.3 * pick(values, k=50, method="gonzalez").radius < pick(values, k=50, method="uniform").radius
    )


@pytest.mark.parametrize("method", [*CORESETS, {"method": "uniform"}, {"projection": 5}])
def test_the_rows_do_not_depend_on_the_blocks_the_lookahead_or_what_is_kept_in_memory(method, monkeypatch):
    config = KCenterConfig(**method)
    whole = reduce(config, of_array(ZIPF), 30, seed=1)
    monkeypatch.setattr(points_module, "MAX_NUMBERS_IN_MEMORY", 30_000)
    monkeypatch.setattr(points_module.Local, "lookahead", 4)
    assert reduce(config, of_array(ZIPF, block_rows=701), 30, seed=1).rows.tolist() == whole.rows.tolist()


def test_each_cell_keeps_its_first_row_whatever_the_order():
    values = np.random.default_rng(0).normal(size=(3000, 3))
    hasher, backwards = (Hasher(of_array(each, block_rows=400), 64, seed=2) for each in (values, values[::-1]))

    def cells(rows):
        return np.floor((rows - values.min(axis=0)) / 0.7 + hasher.grid.shift)

    coreset = hasher.coreset(0.7)
    distinct, firsts = np.unique(cells(values), axis=0, return_index=True)
    assert coreset.rows.tolist() == sorted(firsts)
    assert cost(values, coreset.points) <= 0.7 * np.sqrt(3)
    np.testing.assert_array_equal(np.unique(cells(backwards.coreset(0.7).points), axis=0), distinct)


@pytest.mark.parametrize(("width", "ratio", "known"), [(2, 0.3, 2.483), (3, 0.5, 6.880), (5, 0.2, 4.633)])
def test_a_ball_meets_the_stated_number_of_cells(width, ratio, known):
    centres, met = np.random.default_rng(0).random((20_000, width)), 0
    for cell in map(np.array, itertools.product([-1, 0, 1], repeat=width)):
        met += (np.linalg.norm(centres - np.clip(centres, cell, cell + 1), axis=1) <= ratio).mean()
    assert cells_met(width, ratio) == pytest.approx(known, abs=1e-3)
    assert met == pytest.approx(known, rel=0.02)


def test_sampling_by_guessing_covers_within_what_it_states():
    coreset, radius = sample_by_guessing(of_array(ZIPF), 45, 1e-3, seed=0)
    assert cost(ZIPF, coreset.points) <= radius <= 4 * pick(ZIPF, k=45, method="gonzalez").radius
    assert len(coreset) < len(ZIPF) / 4


@pytest.mark.parametrize("method", [*CORESETS, {"method": "batched"}])
def test_awkward_tables(method):
    assert pick(np.ones((5000, 3)), k=7, **method).centres.rows.tolist() == [0]
    repeated = pick(np.tile(ZIPF[:20], (300, 1)), k=25, **method)
    assert (len(repeated.centres), repeated.radius, repeated.certificate) == (20, 0, 1)
    corrupt = pick(np.vstack([ZIPF, np.full(12, 1e30)]), k=30, **method)
    assert (len(corrupt.centres), corrupt.centres.rows[1]) == (30, 6000)
    sphere = pick(generate(GeneratedConfig(shape="sphere", rows=1000, dimensions=128)), k=10, **method)
    assert len(sphere.centres) == 10


def test_repairs_reach_a_certificate_and_kept_rows_come_first():
    assert pick(ZIPF, k=50, method="uniform").certificate > 20
    repaired = pick(ZIPF, k=50, method="uniform", certificate=2.2, repairs=30)
    assert 2 <= repaired.certificate <= 2.2

    points = of_array(ZIPF)
    found = select(KCenterConfig(k=45), points, kept=points.collect()[np.array([7, 3, 5])])
    assert found.centres.rows[:3].tolist() == [7, 3, 5]
    assert len(set(found.centres.rows)) == 45


@pytest.mark.parametrize(("width", "device"), [(3, "cpu"), (30, "cpu"), (30, "cpu:0")])
def test_nearest_centres_are_exact_far_from_the_origin(width, device):
    values = np.random.default_rng(0).normal(size=(500, width)) + 1e9
    chosen, distances = Nearest(values[:40], device)(values)
    assert chosen.tolist() == cdist(values, values[:40]).argmin(axis=1).tolist()
    np.testing.assert_allclose(distances, cdist(values, values[:40]).min(axis=1))
