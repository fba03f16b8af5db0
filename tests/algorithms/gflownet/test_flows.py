"""The losses, walks and evaluation, against linear solves and hand derivations."""

import math

import numpy as np
import pyarrow as pa
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from scipy.special import logsumexp

from heliostat_algorithms.gflownet import exact
from heliostat_algorithms.gflownet.config import GFlowNetSettings
from heliostat_algorithms.gflownet.evaluation import Evaluation, chains
from heliostat_algorithms.gflownet.exact import Table
from heliostat_algorithms.gflownet.graph import Graph, graph_arguments
from heliostat_algorithms.gflownet.losses import Flows, balance_loss
from heliostat_algorithms.gflownet.network import Outputs
from heliostat_algorithms.gflownet.problem import Problem
from heliostat_algorithms.gflownet.sampler import Card, Sampler
from heliostat_algorithms.gflownet.spaces import Hypergrid, Permutations, make_space
from heliostat_algorithms.gflownet.walks import CUT, distinct, draw_walks, logged_walks
from heliostat_base.errors import UsageError

CHAIN = {"edges": ["ab", "bc", "cb"], "log_rewards": {"c": 0.0}, "start": "a"}
WEB = {"edges": ["ab", "ba", "bc", "ca", "cd", "db", "ad"], "log_rewards": {"a": 0.0, "c": 1.0, "d": -1.0}}
SPACES = {"grid": Hypergrid(5), "permutations": Permutations(4), "chain": Graph(**CHAIN), "web": Graph(**WEB)}
each_space = pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
with_a_start = pytest.mark.parametrize(
    "space", [Hypergrid(5), Permutations(4), Graph(**CHAIN), Graph(**WEB, start="b")]
)


class Doubled(Hypergrid):
    def encode(self, states):
        return 2 * super().encode(states)


def exact_flows(table, backward):
    """F / Z, from F(s) = R(s) + Σ P_B(s | s′) F(s′). Its sum is the expected length."""
    return table._solve(backward[table.targets, table.entries], table.sources, table.targets, table.target)


def exact_policy(table, backward):
    """The forward policy that samples R / Z under this backward one."""
    flows, policy = exact_flows(table, backward), np.zeros(table.allowed.shape)
    policy[table.sources, table.actions] = backward[table.targets, table.entries] * flows[table.targets]
    policy[:, -1] = table.target
    return policy / flows[:, None]


def problem_of(space, **settings):
    return Problem(space, GFlowNetSettings(**{"normalise_reward": False, "penalty": 0, **settings}))


def solved(problem):
    table = Table(problem.space, problem.space.listed())
    return table, problem.fixed_backward(problem.backward_mask(table.states))


@pytest.mark.parametrize(
    ("space", "log_z", "shortest", "fixed"),
    [
        (Hypergrid(), math.log(16.049), 2.29705, 65.8283),
        (Hypergrid(start=[0, 0]), math.log(16.049), 2.29705, 174.928),
        (Permutations(4), 3.826215, 1.42363, 26.9142),
        (Graph(**CHAIN), 0, 2, 5),  # 1 + 2 / (1 − q) at q = ½
    ],
)
def test_known_totals_and_lengths(space, log_z, shortest, fixed):
    table, backward = solved(problem_of(space, backward="fixed"))
    found = table.log_z, table.shortest_length(table.first_law(True)), exact_flows(table, backward).sum()
    assert found == pytest.approx((log_z, shortest, fixed), rel=1e-5)


def test_the_law_of_fixed_points_is_that_of_counting():
    space = Permutations(5)
    counted = np.bincount(space.statistic(space.listed()), np.exp(space.log_reward(space.listed())))
    np.testing.assert_allclose(np.exp(space.log_mass_by_statistic()), counted)
    totals = [logsumexp(Permutations(items).log_mass_by_statistic()) for items in (8, 20)]
    assert totals == pytest.approx([11.253324, 42.984338])


def test_no_coordinate_of_an_11_grid_is_in_the_inner_band():
    assert Hypergrid(11, 1).log_reward(np.arange(11)[:, None]).max() == pytest.approx(math.log(0.501))


@with_a_start
@pytest.mark.parametrize("most_direct", [0, 3000])
def test_solved_flows_sample_the_reward(space, most_direct, monkeypatch):
    monkeypatch.setattr(exact, "_MOST_DIRECT", most_direct)
    table, backward = solved(problem_of(space, backward="fixed"))
    law, length = table.law_and_length(exact_policy(table, backward), table.first_law(False))
    np.testing.assert_allclose(law, table.target, atol=1e-10 if most_direct else 1e-7)
    assert length == pytest.approx(exact_flows(table, backward).sum())


def test_soft_value_iteration_converges_to_the_log_flow():
    table, backward = solved(problem_of(Permutations(4), backward="fixed"))
    values, q = np.zeros(24), np.column_stack([np.zeros((24, 4)), table.log_rewards])
    for _ in range(1500):
        q[table.sources, table.actions] = np.log(backward[table.targets, table.entries]) + values[table.targets]
        values = np.logaddexp.reduce(q, 1)
    np.testing.assert_allclose(values, np.log(exact_flows(table, backward)) + table.log_z, atol=1e-6)


@with_a_start
@pytest.mark.parametrize(
    ("loss", "scale"),
    [("db", "log"), ("db", "flow"), ("sdb", "log"), ("sdb", "flow"), ("tb", "log"), ("soft_q", "log")],
)
def test_every_loss_vanishes_on_the_solved_flows_and_only_there(space, loss, scale):
    table, backward = solved(problem := problem_of(space, backward="fixed", loss=loss, scale=scale))
    walks = problem.walks(problem.new_network(), 30, 8, np.random.default_rng(0))
    rows = {name: torch.from_numpy(column) for name, column in problem.rows(walks).items()}
    at = table.index(walks.states)
    log_flow = torch.tensor(exact_flows(table, backward)[at]).log() + table.log_z
    q = torch.tensor(exact_policy(table, backward)[at]).log() + log_flow[:, None]

    def loss_at(logits):
        flows = Flows.of(
            Outputs(logits, torch.zeros(len(at), space.backward_moves + 1), log_flow), rows, problem.settings
        )
        return balance_loss(flows, torch.tensor(table.log_z), problem.settings).item()

    assert loss_at(q) < 1e-9
    assert loss_at(q + torch.linspace(0, 1, q.shape[1])) > 1e-4


def test_the_learned_regime_and_its_penalty_by_hand():
    problem = problem_of(Hypergrid(2, 1), penalty=0.5)
    walks = logged_walks(problem.space, np.zeros(2), np.arange(2), np.array([[0], [1]]))
    rows = {name: torch.from_numpy(column) for name, column in problem.rows(walks).items()}
    outputs = Outputs(torch.zeros(2, 3), torch.zeros(2, 3), torch.tensor([2.0, 4.0]).log())
    # Each policy has two choices. The start, the move and the stop compare 3 with 1, 1 with 2, and 2 with 0.501.
    terms = [math.log(3) ** 2 + 0.5 * 2, math.log(2) ** 2 + 0.5 * 2, math.log(2 / 0.501) ** 2 + 0.5 * 4]
    loss = balance_loss(Flows.of(outputs, rows, problem.settings), torch.tensor(3.0).log(), problem.settings)
    assert loss.item() == pytest.approx(sum(terms) / 3, rel=1e-5)


@each_space
def test_walks_agree_with_the_solve(space):
    torch.manual_seed(0)
    network, evaluation = (problem := problem_of(space)).new_network(), Evaluation(problem, 1, 1000, 0)
    network.heads.weight.data *= 5
    (figures, law), walks = evaluation.measure(network), problem.walks(network, 20_000, 1000, np.random.default_rng(0))
    counts = np.bincount(evaluation.table.index(walks.samples), minlength=len(law))
    assert (np.abs(counts - 20_000 * law) <= 4.5 * np.sqrt(20_000 * law) + 1e-6).all()
    assert walks.lengths.mean() == pytest.approx(figures["length"], rel=0.03)


@pytest.mark.parametrize("space", [*SPACES.values(), Hypergrid(20, 4), Doubled(20, 4)])
def test_the_quick_passes_match_three_plain_layers_at_every_visit(space):
    torch.manual_seed(0)
    network = (problem := problem_of(space)).new_network()
    walks = problem.walks(network, 300, 50, np.random.default_rng(0))
    rows = {name: torch.from_numpy(column) for name, column in problem.rows(walks).items()}
    assert len(rows["features"]) == len(np.unique(walks.states, axis=0)) < len(walks.states)
    layers = torch.nn.Sequential(network.first, torch.nn.ReLU(), network.second, torch.nn.ReLU(), network.heads)
    plain = layers(torch.from_numpy(space.encode(walks.states)))
    quick = torch.column_stack(network(rows["features"], rows["places"]))
    torch.testing.assert_close(quick, plain)
    gradients = (torch.autograd.grad(each.sin().mean(), list(layers.parameters())) for each in (quick, plain))
    torch.testing.assert_close(*gradients)
    for count in 3, len(plain):
        logits = network.array_logits()(space.network_input(walks.states[:count]))
        np.testing.assert_allclose(logits, plain[:count, : space.moves + 1].detach(), atol=1e-5)


def test_states_that_differ_only_by_a_fraction_are_kept_apart():
    states = np.array([[0.25, 1], [0.5, 1], [0.25, 1]])
    visited, places = distinct(states)
    assert (len(visited), visited[places].tolist()) == (2, states.tolist())


def test_a_cut_walk_gives_no_sample_and_no_reward():
    def never_stop(encoded):
        return np.tile([0, 0, 0, 0, -50.0], (len(encoded), 1))

    walks = draw_walks(Hypergrid(), never_stop, np.zeros((3, 2), int), 4, np.random.default_rng(0))
    assert (walks.lengths.tolist(), walks.actions[walks.ends].tolist()) == ([4] * 3, [CUT] * 3)
    assert (len(walks.samples), walks.log_rewards.tolist()) == (0, [0] * 3)


@pytest.mark.parametrize("space", [Hypergrid(3), Permutations(4)])
def test_metropolis_samples_the_reward_even_with_a_one_way_move(space):
    table, rng = Table(space, space.listed()), np.random.default_rng(0)
    *_, last = chains(space, space.uniform(4000, rng), 60, rng)
    assert np.abs(np.bincount(table.index(last), minlength=len(table.states)) / 4000 - table.target).sum() < 0.09


@each_space
def test_logged_walks_are_found_again_in_any_row_order(space):
    problem, rng = problem_of(space), np.random.default_rng(0)
    walks = problem.walks(problem.new_network(), 20, 1000, rng)
    order = rng.permutation(len(walks.states))
    found = logged_walks(space, np.repeat(np.arange(20), walks.lengths)[order], order, walks.states[order])
    np.testing.assert_equal(vars(found), vars(walks))
    np.testing.assert_equal(walks.take(np.array([19, 3, 3])).samples, walks.samples[[19, 3, 3]])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_space_is_a_gymnasium_env():
    check_env(env := Permutations(4), skip_render_check=True)
    seen, _ = env.reset(seed=0)
    assert env.step(4)[1:3] == (seen["state"].reshape(4, 4).trace() / 2, True)


def test_a_saved_sampler_draws_the_same_and_imports_nothing_that_it_names(tmp_path):
    problem = problem_of(make_space("graph", WEB))
    sampler = Sampler(
        Card(env="graph", env_args=WEB, settings=problem.settings, longest=3), problem, problem.new_network()
    )
    sampler.save(tmp_path)
    drawn = Sampler.load(tmp_path).draw(200, seed=1)
    assert drawn == sampler.draw(200, seed=1)
    assert (len(drawn), {(each["state"], each["log_reward"]) for each in drawn}) == (200, WEB["log_rewards"].items())
    Sampler(sampler.card.model_copy(update={"env": "mine:Space"}), problem, sampler.network).save(tmp_path)
    with pytest.raises(UsageError, match="needs your code"):
        Sampler.load(tmp_path)


def test_a_reward_of_any_scale_gives_the_same_rows():
    def rows(shift):
        space = Graph(WEB["edges"], {name: value + shift for name, value in WEB["log_rewards"].items()})
        walks = logged_walks(space, np.zeros(2), np.arange(2), space.from_descriptions(["b", "c"]))
        return problem_of(space, normalise_reward=True).rows(walks)["log_rewards"]

    np.testing.assert_allclose(rows(300), rows(0), atol=1e-5)


class WrongWayBack(Hypergrid):
    def backward_mask(self, states):
        return self.forward_mask(states)[:, :-1]


def rewarded(states, rewards):
    return graph_arguments(pa.table({"src": ["a"], "dst": ["b"]}), pa.table({"state": states, "reward": rewards}))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Graph(["ab", "cb"], {"b": 0}, "a"), "cannot be reached from the start, such as 'c'"),
        (lambda: Graph(["ab", "ac"], {"b": 0}), "cannot reach a state with a reward, such as 'c'"),
        (lambda: Graph(["ab"], {"B": 0}), "'B' is on no edge"),
        (lambda: Graph([(str(n), str(n + 1)) for n in range(10_000)], {"0": 0}), "limit is 10,000"),
        (lambda: rewarded(["a"], [0.0]), "'a' has 0.0"),
        (lambda: rewarded(["a"], [math.inf]), "'a' has inf"),
        (lambda: rewarded(["a", "a"], [1.0, 2.0]), "two different"),
        (lambda: rewarded(["a", "b"], [1.0, None]), "row 2 has no reward"),
        (lambda: Table(WrongWayBack(), WrongWayBack().listed()), "backward_mask at"),
        (lambda: logged_walks(Hypergrid(), np.zeros(2), np.arange(2), np.array([[0, 0], [2, 2]])), "no move leads"),
        (lambda: Hypergrid().from_descriptions([[0, 0], [7, 0]]), "numbers from 0 to 6"),
        (lambda: Permutations(3).from_descriptions([[0, 1, -1]]), "numbers from 0 to 2"),
        (lambda: problem_of(Graph(**WEB), backward="fixed"), "env_args.start"),
        (lambda: make_space("hypergrid", {"sise": 3}), "sise"),
        (lambda: make_space("support.environments:Corridor", {}), "must extend"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(UsageError, match=message):
        build()
