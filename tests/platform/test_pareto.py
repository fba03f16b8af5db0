import itertools
import math

import numpy as np
import pytest

from heliostat.pareto import hypervolume, pareto_front, pareto_order
from heliostat.spec.objective import Objective
from heliostat_base.errors import UsageError

A, B, C = Objective("a"), Objective("b"), Objective("c")
EXAMPLE = [(0, 10), (4, 5), (8, 1), (10, 0), (5, 7), (9, 8)]


def named(rows):
    return [dict(zip("abc", row, strict=False)) for row in rows]


def random_rows(seed):
    """Few distinct values, so that ties and repeated points are common."""
    generator = np.random.default_rng(seed)
    return generator.integers(0, 7, size=(generator.integers(1, 25), 2 + seed % 2)).tolist()


def slow_front(rows, among):
    def dominates(u, v):
        return u != v and all(x <= y for x, y in zip(u, v, strict=True))

    return [i for i in among if not any(dominates(rows[j], rows[i]) for j in among)]


def slow_order(rows):
    places = (np.array(rows) - np.min(rows, axis=0)) / np.maximum(np.ptp(rows, axis=0), 1)
    order = []
    while left := [i for i in range(len(rows)) if i not in order]:
        front, taken = slow_front(rows, left), []
        while rest := [i for i in front if i not in taken]:
            gaps = {i: min((math.dist(places[i], places[j]) for j in taken), default=0) for i in rest}
            taken.append(min((-round(gaps[i], 9), rows[i], i) for i in rest)[-1])
        order += taken
    return order


def test_worked_example():
    assert pareto_order(named(EXAMPLE), [A, B]) == [0, 3, 1, 2, 4, 5]
    assert pareto_front(named(EXAMPLE), [A, B]) == [0, 1, 2, 3]
    assert hypervolume(named(EXAMPLE), [A, B], {"a": 11, "b": 11}) == 59


@pytest.mark.parametrize("seed", range(40))
def test_against_brute_force(seed):
    rows = random_rows(seed)
    objectives = [A, B, C][: len(rows[0])]
    assert pareto_front(named(rows), objectives) == slow_front(rows, range(len(rows)))
    assert pareto_order(named(rows), objectives) == slow_order(rows)
    cells = itertools.product(range(5), repeat=len(objectives))
    dominated = sum(np.all(np.array(rows) <= cell, axis=1).any() for cell in cells)
    assert hypervolume(named(rows), objectives, dict.fromkeys("abc", 5)) == dominated


@pytest.mark.parametrize("seed", range(0, 20, 2))
def test_units_direction_and_log_scale_change_nothing(seed):
    rows = random_rows(seed)
    order = pareto_order(named(rows), [A, B])
    assert pareto_order(named((a * 0.37, b * 1e6) for a, b in rows), [A, B]) == order
    assert pareto_order(named((-a, b) for a, b in rows), [Objective("a", "max"), B]) == order
    assert pareto_order(named((a, 10.0**b) for a, b in rows), [A, Objective("b", log=True)]) == order
    assert pareto_order(named((a, 10.0**-b) for a, b in rows), [A, Objective("b", "max", log=True)]) == order


def test_one_objective_is_a_stable_sort():
    points = named([[2], [5], [None], [2], [5]])
    assert pareto_order(points, [Objective("a", "max")]) == [1, 4, 0, 3, 2]
    assert pareto_front(points, [Objective("a", "max")]) == [1, 4]


def test_useless_points_rank_last_and_stay_off_the_front():
    objectives = [Objective("a", "max", floor=0.5), Objective("b", log=True)]
    points = named([(math.nan, 1), (0.4, 1), (0.9,), (0.5, 2), (0.6, 9), (math.inf, 1), (0.7, 8), (1, None)])
    assert pareto_order(points, objectives) == [6, 4, 3, 1, 0, 2, 5, 7]
    assert pareto_front(points, objectives) == [6]
    assert pareto_front(points[:4], objectives) == pareto_order([], objectives) == []


@pytest.mark.filterwarnings("error")
def test_a_cost_of_zero_on_a_log_scale_is_the_cheapest():
    assert pareto_order(named([(2, 1), (3, 0), (1, 10)]), [A, Objective("b", log=True)]) == [2, 1, 0]


def test_hypervolume_of_a_log_objective_is_in_decades():
    objectives = [Objective("a", "max"), Objective("b", log=True)]
    points = named([(0.9, 1e-2), (0.6, 1e-4), (0.4, 1e-9)])
    assert hypervolume(points, objectives, {"a": 0.5, "b": 0.1}) == pytest.approx(0.4 * 1 + 0.1 * 2)
    with pytest.raises(UsageError, match="must be positive"):
        hypervolume(points, objectives, {"a": 0.5, "b": 0})
    with pytest.raises(UsageError, match="finite value for each"):
        hypervolume(points, objectives, {"a": 0.5})


def test_five_thousand_points_on_one_front_are_bisected():
    points = named((i, 5000 - i) for i in range(5001))
    assert pareto_order(points, [A, B])[:5] == [0, 5000, 2500, 1250, 3750]
    assert len(pareto_front(points, [A, B])) == 5001
