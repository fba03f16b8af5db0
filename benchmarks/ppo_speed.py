"""PPO on CartPole beside stock RLlib, Stable-Baselines3 and a bare torch loop, in one process on one thread.

All have two 64-unit ReLU layers each for policy and value, 4 epochs of 4 minibatches, and the same loss settings.
Times are of whole `train()` or `learn()` calls. Needs the `baselines` extra.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from heliostat.cluster.connection import Cluster
from heliostat.statistics import mean_interval
from heliostat_algorithms.common.environments import make_vector_env
from heliostat_algorithms.common.rollouts import Collector, Policy
from heliostat_algorithms.ppo_scaling.rllib import Behaviour, PPOScalingConfig

ENV, LR, GAMMA, LAMBDA, CLIP, VALUE, ENTROPY, NORM = "CartPole-v1", 1e-3, 0.99, 0.95, 0.2, 0.25, 0.01, 0.5
SPLITS = [(8, 128), (128, 8), (1024, 8)]


class OnRllib:
    def __init__(self, config: Any, envs: int, rollout: int, seed: int) -> None:
        config.environment(ENV).debugging(seed=seed)
        config.env_runners(num_env_runners=0, num_envs_per_env_runner=envs, rollout_fragment_length=rollout)
        losses = {"lambda_": LAMBDA, "clip_param": CLIP, "vf_loss_coeff": VALUE, "entropy_coeff": ENTROPY}
        self.algorithm = config.training(lr=LR, gamma=GAMMA, num_epochs=4, grad_clip=NORM, **losses).build_algo()

    def train(self) -> int:
        return int(self.algorithm.train()["env_runners"]["num_env_steps_sampled"])

    def policy(self) -> Policy:
        forward = self.algorithm.get_module().forward_inference
        return lambda observations, _: (
            forward({"obs": torch.as_tensor(observations)})["action_dist_inputs"].argmax(1).numpy()
        )


class Ours(OnRllib):
    def __init__(self, envs: int, rollout: int, seed: int = 0) -> None:
        super().__init__(PPOScalingConfig().training(trunk="separate"), envs, rollout, seed)

    def sample(self) -> int:
        runner = self.algorithm.env_runner
        return runner.collect_steps(runner.config.rollout_fragment_length, Behaviour(runner.module)).env_steps()


class Stock(OnRllib):
    def __init__(self, envs: int, rollout: int, seed: int = 0) -> None:
        config = PPOConfig().env_runners(gym_env_vectorize_mode="vector_entry_point")
        config.rl_module(
            model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], fcnet_activation="relu", vf_share_layers=False)
        )
        batch = {"train_batch_size_per_learner": envs * rollout, "minibatch_size": envs * rollout // 4}
        super().__init__(config.training(use_kl_loss=False, vf_clip_param=np.inf, **batch), envs, rollout, seed)

    def sample(self) -> int:
        return sum(map(len, self.algorithm.env_runner.sample()))


class Baselines3:
    def __init__(self, envs: int, rollout: int, seed: int = 0) -> None:
        self._batch, network = envs * rollout, {"net_arch": [64, 64], "activation_fn": torch.nn.ReLU}
        losses = {
            "gae_lambda": LAMBDA,
            "clip_range": CLIP,
            "vf_coef": VALUE,
            "ent_coef": ENTROPY,
            "max_grad_norm": NORM,
        }
        env = make_vec_env(lambda: gym.make(ENV, disable_env_checker=True), envs)
        self._model = PPO(
            "MlpPolicy",
            env,
            LR,
            rollout,
            self._batch // 4,
            4,
            GAMMA,
            policy_kwargs=network,
            seed=seed,
            device="cpu",
            **losses,
        )

    def train(self) -> int:
        self._model.learn(self._batch, reset_num_timesteps=False)
        return self._batch

    def policy(self) -> Policy:
        return lambda observations, _: self._model.predict(observations, deterministic=True)[0]


class BareLoop:
    """The least that torch can do: no framework, no diagnostics, and no care for resets or time limits."""

    def __init__(self, envs: int, rollout: int) -> None:
        def network(outputs: int) -> torch.nn.Module:
            linear, relu = torch.nn.Linear, torch.nn.ReLU()
            return torch.nn.Sequential(linear(4, 64), relu, linear(64, 64), relu, linear(64, outputs))

        self._env, self._rollout, self._actor, self._critic = gym.make_vec(ENV, envs), rollout, network(2), network(1)
        self._weights = [*self._actor.parameters(), *self._critic.parameters()]
        self._optimizer, self._now = (
            torch.optim.Adam(self._weights, LR, fused=True),
            torch.as_tensor(self._env.reset(seed=0)[0]),
        )

    def train(self) -> int:
        with torch.no_grad():
            steps = []
            for _ in range(self._rollout):
                logs = self._actor(self._now).log_softmax(1)
                actions = torch.multinomial(logs.exp(), 1)
                following, rewards, terminated, truncated, _ = self._env.step(actions[:, 0].numpy())
                steps.append(
                    (
                        self._now,
                        actions,
                        logs.gather(1, actions),
                        *map(torch.as_tensor, (rewards, ~(terminated | truncated))),
                    )
                )
                self._now = torch.as_tensor(following)
            states, actions, old, rewards, goes_on = map(torch.stack, zip(*steps, strict=True))
            values = self._critic(torch.cat([states, self._now[None]]))[..., 0]
            gains = rewards + GAMMA * goes_on * values[1:] - values[:-1]
            for step in reversed(range(self._rollout - 1)):
                gains[step] += GAMMA * LAMBDA * goes_on[step] * gains[step + 1]
            columns = [
                each.flatten(0, 1)
                for each in (states, actions, old, gains[..., None], (gains + values[:-1])[..., None])
            ]
        for chosen in (each for _ in range(4) for each in torch.randperm(gains.numel()).chunk(4)):
            state, action, before, gain, target = (column[chosen] for column in columns)
            logs, gain = self._actor(state).log_softmax(1), (gain - gain.mean()) / gain.std()
            ratio = (logs.gather(1, action) - before).exp()
            loss = VALUE * (self._critic(state) - target).square().mean() + ENTROPY * (logs.exp() * logs).sum(1).mean()
            self._optimizer.zero_grad()
            (loss - torch.minimum(ratio * gain, ratio.clamp(1 - CLIP, 1 + CLIP) * gain).mean()).backward()
            torch.nn.utils.clip_grad_norm_(self._weights, NORM, foreach=True)
            self._optimizer.step()
        return gains.numel()


def print_speeds(case: str, contenders: dict[str, Callable[[], int]], rounds: int) -> None:
    """Medians over rounds in which all take turns, after one that warms up."""
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            began, steps = time.perf_counter(), 0
            while time.perf_counter() - began < 0.25:
                steps += work()
            speeds[name].append(steps / (time.perf_counter() - began))
    ours, *others = (statistics.median(each[1:]) for each in speeds.values())
    cells = [f"{ours:,.0f}", *(f"{each:,.0f} ({ours / each:.1f}×)" for each in others)]
    print(f"| {case} | {' | '.join(cells)} |" + " |" * (4 - len(cells)), flush=True)


def mean_return(kind: Callable[..., Any], seed: int, steps: int, evaluations: int = 8) -> float:
    """The area under the learning curve at 8×128: greedy returns at even intervals, by one unbiased collector."""
    learner, done, returns = kind(8, 128, seed), 0, []
    collector = Collector(make_vector_env(ENV, 16, {}), np.random.default_rng(seed))
    for part in range(1, evaluations + 1):
        while done < steps * part // evaluations:
            done += learner.train()
        with torch.no_grad():
            returns.append(collector.episodes(learner.policy(), 16, 500).returns.mean())
    return float(np.mean(returns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--steps", type=int, default=32_768, help="of each learning run")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with Cluster(ignore_running=True) as cluster:
        cluster.connect()
        print("| Env steps a second | Ours | Stock RLlib | Stable-Baselines3 | Bare loop |\n" + "|---" * 5 + "|")
        print_speeds("Sampling, 128×8", {"ours": Ours(128, 8).sample, "stock": Stock(128, 8).sample}, arguments.rounds)
        for envs, rollout in SPLITS:
            contenders = {kind.__name__: kind(envs, rollout).train for kind in (Ours, Stock, Baselines3, BareLoop)}
            print_speeds(f"Training, {envs}×{rollout}", contenders, arguments.rounds)
        for kind in (Ours, Stock, Baselines3):
            returns = [mean_return(kind, seed, arguments.steps) for seed in range(arguments.seeds)]
            print(f"{kind.__name__}: mean return over {arguments.steps:,} steps, {mean_interval(returns)}", flush=True)


if __name__ == "__main__":
    main()
