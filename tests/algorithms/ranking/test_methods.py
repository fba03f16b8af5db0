"""The methods on simulated judges."""

import math
from itertools import permutations
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.sparse.csgraph import shortest_path

from heliostat_algorithms.ranking import sweeps
from heliostat_algorithms.ranking.arena import Arena
from heliostat_algorithms.ranking.audit import log_evidence
from heliostat_algorithms.ranking.config import Method, RankingConfig, Simulation
from heliostat_algorithms.ranking.graph import Graph, bradley_terry
from heliostat_algorithms.ranking.pair_tests import elimination
from heliostat_algorithms.ranking.ranker import rank
from heliostat_algorithms.ranking.simulated import SimulatedJudges, simulate
from heliostat_base.errors import UsageError

METHODS = get_args(Method)


def judges_of(ranks, leans, seed=0, prices=None):
    """`leans` gives each judge's p - 1/2 for the item of lower rank."""
    ahead = np.sign(np.subtract.outer(ranks, ranks)).T
    return SimulatedJudges(0.5 + ahead[..., None] * np.array(leans), (seed,), prices, np.argsort(ranks).tolist())


def ranked(judges, method="betting", seed=0, **settings):
    return rank(judges, RankingConfig(**{"method": method, "audit": 0} | settings), (seed,))


@pytest.mark.parametrize("method", METHODS)
def test_noise_free_judges_give_the_true_order_for_every_permutation(method):
    for size in range(6 if method not in ("focused", "iir", "ada_iir", "pooled_betting", "bradley_terry") else 5):
        for ranks in permutations(range(size)):
            result = ranked(judges_of(ranks, [0.5]), method, queries=300 if method == "bradley_terry" else 10**6)
            assert result.order == np.argsort(ranks).tolist()
            assert (result.status == "certified") == (method != "bradley_terry" or size < 2)
            assert (result.arena.queries == 0) == (size < 2)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("queries", [0, 77, 5000])
def test_the_spend_is_the_judges_own_count_and_within_the_budget(method, queries):
    judges = simulate(Simulation(items=5, judges=3), (0,))
    result = ranked(judges, method, queries=queries, audit=100)
    assert [judge["queries"] for judge in result.document()["judges"]] == judges.calls.tolist()
    assert judges.calls.sum() == result.arena.queries <= queries
    assert not result.metrics()["wrong"]


@given(st.lists(st.permutations(range(6)).map(lambda items: tuple(items[:2])), max_size=25))
def test_the_graph_is_the_acyclic_closure_of_the_answers_that_it_accepted(answers):
    graph, accepted = Graph(6), np.zeros((6, 6))
    for answer in answers:
        graph.add(answer)
        accepted[answer] = answer not in graph.conflicts
    assert (graph.beats == (np.isfinite(shortest_path(accepted)) & ~np.eye(6, dtype=bool))).all()
    order = graph.order(np.arange(6.0))
    assert not np.tril(graph.beats[np.ix_(order, order)]).any()
    assert all(graph.ranks(item)[0] <= place <= graph.ranks(item)[1] for place, item in enumerate(order, start=1))


def test_a_sweep_asks_only_about_open_pairs_that_touch_an_unbeaten_item():
    arena, graph, asked = Arena(simulate(Simulation(items=8), (0,)), 10**15, (0,)), Graph(8), []

    def watched(pair, level, delta):
        placed = [item for item in range(8) if graph.ranks(item)[0] == graph.ranks(item)[1]]
        assert graph.undecided[pair] and delta == 0.05 / 28
        assert any(set(np.flatnonzero(graph.beats[:, item])) <= set(placed) for item in pair)
        asked.append((pair, level))
        return elimination(arena, pair, level, delta)

    sweeps.probe(arena, graph, watched, 0.05)
    assert graph.share == 1 and len(asked) == len(set(asked))


@pytest.mark.slow
def test_fair_coins_rarely_decide_a_pair_and_leave_it_open():
    arena = Arena(judges_of([0, 1], [0] * 16), 10**15, (0,))
    undecided, answers = 2000, []
    for level in range(1, 9):
        answers += filter(None, arena.run([elimination(arena, (0, 1), level, 0.1) for _ in range(undecided)]))
        undecided = 2000 - len(answers)
    assert 0 < max(answers.count(1), answers.count(-1)) <= 200

    document = ranked(judges_of([0, 1], [0] * 16), "rmo_wst", queries=10_000).document()
    assert (document["status"], document["open"][0]["items"]) == ("partial", ["item 0", "item 1"])
    assert "budget of queries" in document["explanation"]


@pytest.mark.parametrize("method", ["focused", "betting", "pooled_betting"])
def test_betting_on_fair_coins_backs_a_given_side_at_most_delta_of_the_time(method):
    results = [ranked(judges_of([0, 1], [0] * 3, seed), method, seed, queries=100, delta=0.2) for seed in range(200)]
    assert 10 < sum(result.graph.beats[1, 0] for result in results) <= 40


def test_focused_asks_mostly_about_neighbours_and_of_the_useful_judge():
    focused, betting = (ranked(judges_of([3, 0, 5, 1, 4, 2], [0.3, 0, 0, 0]), name) for name in ("focused", "betting"))
    made, order = focused.arena.made + focused.arena.made.T, focused.order
    assert (order, focused.status) == ([1, 3, 5, 0, 4, 2], "certified")
    assert made[order[:-1], order[1:]].sum() > 0.6 * focused.arena.queries
    assert focused.arena.judges.calls[0] > 0.6 * focused.arena.queries
    assert focused.arena.queries < betting.arena.queries


@pytest.mark.parametrize("method", ["focused", "betting"])
def test_equal_leaders_do_not_starve_the_pairs_below_them(method):
    document = ranked(judges_of([0, 0, 1, 2, 3], [0.3]), method, queries=4000, delta=0.01).document()
    assert [pair["items"] for pair in document["open"]] == [["item 0", "item 1"]]


@pytest.mark.parametrize("method", ["focused", "betting"])
def test_the_top_alone_costs_less(method):
    top, whole = (ranked(judges_of(range(8), [0.3]), method, top=count) for count in (1, None))
    assert (top.status, top.order[0]) == ("certified", 0)
    assert top.arena.queries < whole.arena.queries and top.graph.share < 1


@pytest.mark.parametrize("method", ["focused", "betting"])
def test_prices_steer_the_choice_between_equal_judges(method):
    def dear_share(price_aware):
        judges = judges_of(range(6), [0.2, 0.2], prices=np.array([1.0, 25.0]))
        ranked(judges, method, price_aware=price_aware)
        return judges.calls[1] / judges.calls.sum()

    assert dear_share(True) < 0.1 < 0.25 < dear_share(False)


def test_focused_does_not_take_a_faint_judge_for_a_bargain_because_it_is_free():
    judges = judges_of(range(6), [0.04, 0.3], prices=np.array([0.0, 1.0]))
    assert ranked(judges, "focused").status == "certified"
    assert judges.calls[0] < judges.calls[1]


def test_ada_iir_drops_the_useless_judges():
    plain, adaptive = (ranked(judges_of(range(3), [0.4, 0, 0, 0]), name, queries=10**9) for name in ("iir", "ada_iir"))
    assert adaptive.order == [0, 1, 2] and adaptive.arena.queries < 0.7 * plain.arena.queries


def test_a_cycle_is_reported():
    cycle = np.array([[0.5, 1, 0], [0, 0.5, 1], [1, 0, 0.5]])[..., None]
    document = ranked(SimulatedJudges(cycle, (0,)), "rmo_wst").document()
    assert (document["status"], len(document["conflicts"]), document["certified"]) == ("disputed", 1, [])


def test_the_audit_disputes_a_contrarians_order_and_pooling_finds_the_true_one():
    misled, pooled = (
        ranked(judges_of(range(3), [0.1] * 15 + [-0.45]), name, audit=1000) for name in ("rmo_wst", "pooled_betting")
    )
    assert (misled.order, misled.status) == ([2, 1, 0], "disputed")
    assert any("rests on simulated 15" in finding for finding in misled.audit.findings)
    assert (pooled.order, pooled.status) == ([0, 1, 2], "certified")
    assert pooled.audit.findings[0].startswith("simulated 15 opposes")


def test_the_audit_finds_judges_that_split_on_one_pair_alone():
    judges = judges_of(range(4), [0.4, 0.4])
    probabilities = judges._probabilities
    probabilities[0, 1, 1], probabilities[1, 0, 1] = 0.1, 0.9
    findings = ranked(judges, audit=600).audit.findings
    assert findings == ["simulated 0 prefers item 0 to item 1, and simulated 1 the reverse."]


def test_the_audit_rarely_accuses_judges_that_only_guess():
    results = [ranked(judges_of(range(2), [0.4] + [0] * 7, seed), "rmo_wst", seed, audit=600) for seed in range(200)]
    assert sum(bool(result.audit.findings) for result in results) <= 10


def test_evidence_and_strengths_against_their_definitions():
    integral = quad(lambda p: 2 * (2 * p) ** 7 * (2 - 2 * p) ** 2, 0.5, 1)[0]
    assert log_evidence(np.array([7, 0]), np.array([2, 0])) == pytest.approx([math.log(integral), 0])
    strengths = np.array([1.0, -1.5, 0.5])
    expected_wins = 1e5 / (1 + np.exp(-np.subtract.outer(strengths, strengths)))
    assert bradley_terry(expected_wins) == pytest.approx(strengths, abs=1e-3)


@pytest.mark.parametrize(
    "probabilities", [np.full((2, 3, 1), 0.5), np.full((2, 2, 1), 0.7), np.full((501, 501, 1), 0.5)]
)
def test_impossible_probabilities_are_refused(probabilities):
    with pytest.raises(UsageError):
        SimulatedJudges(probabilities, (0,))
