#!/usr/bin/env python3
"""GFlowNets with reversible moves: sample discrete objects in proportion to a reward, by short walks.

Sweep the penalty, as in `penalty=1e-4,1e-3,1e-2,0.1`, for the front of length against error.
"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

import heliostat
from heliostat_algorithms.gflownet.config import GFlowNetSettings
from heliostat_base.errors import UsageError
from heliostat_base.tables import as_words

if TYPE_CHECKING:
    from heliostat_algorithms.gflownet.sampler import Sampler
    from heliostat_algorithms.gflownet.spaces import Space
    from heliostat_algorithms.gflownet.walks import Walks

ERROR, LENGTH = "evaluation/error", "evaluation/length"


class Config(heliostat.Config, GFlowNetSettings):
    env: str = Field("hypergrid", description="hypergrid, permutations, or your Space as module:attribute.")
    env_args: dict[str, Any] = Field({}, description="Keywords of the space. A graph takes start.")
    edges: heliostat.Data | None = Field(None, description="A graph in place of env: a table of src and dst.")
    rewards: heliostat.Data | None = Field(None, description="With edges: a table of state, and reward or log_reward.")
    undirected: bool = Field(False, description="Each row of edges goes both ways.")
    data: heliostat.Data | None = Field(None, description="Logged walks to learn from too: a table of eps_id, t, obs.")
    saved: heliostat.Model | None = Field(None, description="A saved sampler, such as run:RUN_ID/model, to draw from.")
    steps: int = Field(4000, ge=1, description="Updates, rounded up to whole iterations. Larger spaces need more.")
    samples: int = Field(
        10_000,
        ge=1,
        le=10**6,
        description="Objects to draw, and walks to judge an unlisted space by. More lower the noise.",
    )
    metropolis: bool = Field(True, description="Also run Metropolis-Hastings, with as many reward calls.")
    deliver: Literal["best", "network"] = Field(
        "best", description="Whose draws are samples.parquet. best takes reweighted or plain ones where more exact."
    )
    runners: int = Field(0, ge=0, description="Remote env runners. With 0, the trial's own process samples.")
    evaluations: int = Field(5, ge=1, description="Evenly spaced evaluations, each with a checkpoint.")
    max_episode_steps: int = Field(1000, ge=1, description="A walk this long is cut, and gives no sample.")


PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {"steps": 20, "updates_per_iteration": 5, "evaluations": 2, "samples": 100},
    "default": {},
    "paper": {
        **{"env": "permutations", "env_args": {"items": 8}, "normalise_reward": False, "deliver": "network"},
        **{"hidden": 128, "lr": 1e-3, "batch_size": 512, "steps": 100_000, "evaluations": 10},
    },
}


def check(config: Config) -> None:
    if bool(config.edges) != bool(config.rewards) or (config.env == "graph" and not config.edges):
        raise ValueError("A graph needs both edges and rewards.")
    if config.edges and config.env not in ("hypergrid", "graph"):
        raise ValueError("Give env or edges, not both.")


def conclude(study: "heliostat.StudyResult", folder: Path) -> "heliostat.Conclusion | None":
    from heliostat_algorithms.gflownet.figures import draw_front

    points = {each.name: (each.mean(LENGTH), each.mean(ERROR)) for each in study.configs if study.is_complete(each)}
    if len(points) < 2:
        return None
    front = sorted((each.name for each in study.front), key=points.__getitem__)
    draw_front(points, front, study.front[0].mean("shortest/length"), folder / "front.png")
    listed = "; ".join("{} (length {:.3g}, error {:.3g})".format(name, *points[name]) for name in front)
    return heliostat.Conclusion(f"From the shortest walks to the least error: {listed}.")


def gpus(config: Config) -> float | None:
    """Walks are drawn on the CPU, and the network is tiny. With --gpus, the learner takes the GPU."""
    return None if config.saved else 0


@heliostat.job(
    objective=[ERROR, LENGTH],
    mode=["min", "min"],
    presets=PRESETS,
    gpus=gpus,
    check=check,
    conclude=conclude,
)
def gflownet(config: Config, trial: heliostat.Trial) -> None:
    from heliostat_algorithms.gflownet.sampler import Sampler
    from heliostat_algorithms.gflownet.spaces import make_space

    if not config.saved:
        train(config, trial)
        return
    is_users = ":" in config.env or "log_reward" in config.env_args
    finish(Sampler.load(config.saved, make_space(config.env, config.env_args) if is_users else None), config, trial)


def train(config: Config, trial: heliostat.Trial) -> None:
    from heliostat.rllib import Agent
    from heliostat_algorithms.gflownet.evaluation import Evaluation
    from heliostat_algorithms.gflownet.problem import Problem
    from heliostat_algorithms.gflownet.rllib import GFlowNetConfig
    from heliostat_algorithms.gflownet.sampler import Card, Sampler
    from heliostat_algorithms.gflownet.spaces import make_space

    env, env_args = ("graph", read_graph(config) | config.env_args) if config.edges else (config.env, config.env_args)
    rllib = GFlowNetConfig().environment(env, env_config=env_args).env_runners(num_env_runners=config.runners)
    rllib.training(**config.model_dump(include={"max_episode_steps", *GFlowNetSettings.model_fields}))
    problem = Problem(make_space(env, env_args), rllib.settings)
    rllib.logged_walks = read_walks(config.data, problem.space) if config.data else None
    evaluation = Evaluation(problem, config.samples, config.max_episode_steps, trial.seed)
    with Agent(trial, rllib) as agent:
        network = agent.algorithm.get_module().network
        has_ended_well = agent.train(
            config.steps,
            unit="iterations",
            steps_per_iteration=config.updates_per_iteration,
            evaluations=config.evaluations,
            evaluate=lambda: {f"evaluation/{name}": value for name, value in evaluation.measure(network)[0].items()},
        )
    if not has_ended_well:
        trial.log(agent.step, {ERROR: math.nan, LENGTH: math.nan})
        trial.summarize([{"diverged": "The walks grew too long, or the flow overflowed. Raise penalty, or lower lr."}])
        return
    card = Card(env=env, env_args=env_args, settings=problem.settings, longest=config.max_episode_steps)
    sampler = Sampler(card, problem, network)
    sampler.save(trial.artifacts / "model")
    finish(sampler, config, trial, agent.step)


def finish(sampler: "Sampler", config: Config, trial: heliostat.Trial, updates: int = 0) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    from heliostat_algorithms.gflownet.delivery import deliver
    from heliostat_algorithms.gflownet.evaluation import Evaluation
    from heliostat_algorithms.gflownet.figures import draw_law

    evaluation = Evaluation(sampler.problem, config.samples, sampler.card.longest, trial.seed)
    figures, law = evaluation.measure(sampler.network)
    yardsticks = evaluation.yardsticks(updates if config.metropolis else 0)
    metrics = yardsticks | {f"evaluation/{name}": value for name, value in figures.items() if not updates}
    others = [{"sampler": name.partition("/")[0], name.partition("/")[2]: value} for name, value in yardsticks.items()]
    if math.isfinite(figures["error"]):
        budget = updates if config.deliver == "best" else 0
        delivery = deliver(sampler, evaluation, config.samples, budget, trial.seed, metropolis=config.metropolis)
        metrics |= delivery.figures
        others.append({"sampler": f"delivered: {delivery.name}", "error of the draws": metrics.get("test/error", "")})
        parquet.write_table(pa.Table.from_pylist(delivery.rows), trial.artifacts / "samples.parquet")
        if law is not None:
            draw_law(evaluation, law, trial.artifacts / "law.png")
    trial.log(updates, metrics)
    trial.summarize([{"sampler": "ours", **figures}, *others])


def read_graph(config: Config) -> dict[str, Any]:
    from heliostat.data import read_table
    from heliostat_algorithms.gflownet.graph import graph_arguments

    names = column_names(str(config.edges))
    ends = ["source", "target"] if "src" not in names and "source" in names else ["src", "dst"]
    edges = read_table(str(config.edges), dict.fromkeys(ends, str)).rename_columns(["src", "dst"])
    reward = "log_reward" if "log_reward" in column_names(str(config.rewards)) else "reward"
    return graph_arguments(edges, read_table(str(config.rewards), {"state": str, reward: float}), config.undirected)


def column_names(source: str) -> set[str]:
    from heliostat.data import stream_batches

    return {as_words(name) for batch in stream_batches(source) for name in batch.column_names}


def read_walks(source: str, space: "Space") -> "Walks":
    from heliostat.data import read_table
    from heliostat_algorithms.gflownet.graph import Graph
    from heliostat_algorithms.gflownet.walks import logged_walks

    # A graph's states are names, so 1.10 must not become 1.1.
    table = read_table(source, {"eps_id": str, "t": int, "obs": str if isinstance(space, Graph) else None})
    if empty := [name for name in table.column_names if table[name].null_count]:
        raise UsageError(f"data: a row has no {empty[0]}.")
    states = space.from_descriptions(table["obs"].to_pylist())
    return logged_walks(space, table["eps_id"].to_numpy(), table["t"].to_numpy(), states)


if __name__ == "__main__":
    gflownet.main()
