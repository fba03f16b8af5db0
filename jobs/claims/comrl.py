"""CERTAIN's claims, on the point robot. A return is a mean over the 10 test goals, and an interval is over seeds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import mean_interval, paired_interval

BASES = ("classifier", "reconstruction", "focal")
QUICK = {"evaluations": 1}
AS_PUBLISHED = QUICK | {"inference": "episode"}
SEEDS: dict[str, Any] = {"seeds": 5, "first_seed": 100}
DEFAULT = Arm(values=QUICK | {"base": "classifier", "variant": "certain"}, **SEEDS)
DENSE = Arm(values=QUICK | {"base": ",".join(BASES), "variant": "plain,certain"}, **SEEDS)
POOLED = Arm(values=AS_PUBLISHED | {"uncertainty": "pooled", "steps": 1000}, **SEEDS)  # the encoder alone
UNTRAINED = Arm(values=AS_PUBLISHED | {"steps": 1}, **SEEDS)
SPARSE = Arm(values=QUICK | {"env_args": {"sparse": True}, "variant": "plain,certain"}, **SEEDS)

ROBOT = "Point robot, scripted logs, 5 seeds"
on_default = partial(claim, setting=f"{ROBOT}; classifier base, dense reward", arms={"study": DEFAULT})
on_dense = partial(claim, setting=f"{ROBOT}; three bases, dense reward", arms={"study": DENSE})
on_pooled = partial(claim, setting=f"{ROBOT}; classifier base, dense reward", arms={"study": POOLED})
on_sparse = partial(claim, setting=f"{ROBOT}; classifier base, sparse reward", arms={"study": SPARSE})


def certain(study: StudyResult, metric: str, **where: Any) -> np.ndarray:
    return study.values(metric, variant="certain", **where)


def plain(study: StudyResult, metric: str, **where: Any) -> np.ndarray:
    return study.values(metric, variant="plain", **where)


def by_base(values: np.ndarray) -> str:
    return ", ".join(f"{base} {each.mean():.2f}" for base, each in zip(BASES, values, strict=True))


def over_bases(of: Callable[..., np.ndarray], study: StudyResult, metric: str) -> np.ndarray:
    """A metric as [bases, seeds]."""
    return np.array([of(study, metric, base=base) for base in BASES])


def gain(ours: np.ndarray, theirs: np.ndarray, note: str = "") -> Finding:
    return Finding.above(paired_interval(ours, theirs), 0, f"{ours.mean():.2f} against {theirs.mean():.2f}{note}")


@on_dense(
    "The default agent beats an encoder that infers the task at every step or after the episode, with its base, "
    "variant and timing chosen on the validation goals (gain in the first episode's return)"
)
def rival(study: StudyResult) -> Finding:
    def encoders(split: str) -> np.ndarray:  # [choices, seeds]
        metrics = [f"{split}/{inference}/first_episode" for inference in ("episode", "encoder")]
        return np.concatenate([over_bases(of, study, metric) for of in (plain, certain) for metric in metrics])

    chosen = encoders("validation").argmax(0)
    theirs = encoders("test")[chosen, np.arange(len(chosen))]
    return gain(certain(study, "test/first_episode", base="classifier"), theirs)


@on_default("The default agent finds the goal within its first episode (return)", gated=True)
def adapts_within_an_episode(study: StudyResult) -> Finding:
    first, paper, blind, expert = (
        mean_interval(study.values(f"test/{name}")) for name in ("first_episode", "zero_shot", "blind", "expert")
    )
    found = Finding.above(first, -12, f"The expert has {expert.mean:.2f}")
    return found.against("CERTAIN's own first episode", paper).against("the best task-blind actions", blind)


@on_default("The default agent's second episode beats CERTAIN's one-shot return (gain)")
def second_episode_gain(study: StudyResult) -> Finding:
    return gain(study.values("test/second_episode"), study.values("test/one_shot"))


@on_sparse("Under a sparse reward, the default agent's first episode beats CERTAIN's own (gain in return)")
def sparse_first_episode_gain(study: StudyResult) -> Finding:
    return gain(certain(study, "test/first_episode"), certain(study, "test/zero_shot"))


@on_dense("Given a logged context, the agent finds the goal (return of the worst base and variant)", gated=True)
def given_context_works(study: StudyResult) -> Finding:
    returns = np.concatenate([over_bases(of, study, "test/given_context") for of in (plain, certain)])
    note = f"Plain: {by_base(returns[:3])}. CERTAIN: {by_base(returns[3:])}"
    without = np.concatenate([over_bases(of, study, "test/zero_shot") for of in (plain, certain)])
    found = Finding.above(mean_interval(returns[returns.mean(1).argmin()]), -8, note)
    return found.against("the best of them with no context", mean_interval(without[without.mean(1).argmax()]))


@on_dense(
    "A self-collected context costs a plain base much of its return (drop of the base that loses least)",
    source="paper",
)
def own_context_hurts(study: StudyResult) -> Finding:
    drops = over_bases(plain, study, "test/given_context") - over_bases(plain, study, "test/one_shot")
    return Finding.above(mean_interval(drops[drops.mean(1).argmin()]), 5, by_base(drops))


def of_the_variance(study: StudyResult, metric: str) -> np.ndarray:
    return certain(study, f"variance/{metric}")


def gain_on_the_mean(study: StudyResult) -> Finding:
    softmax, mean = (of_the_variance(study, f"accuracy_{each}") for each in ("softmax", "mean"))
    return Finding.above(paired_interval(softmax, mean), 0.1, f"{softmax.mean():.2f} against {mean.mean():.2f}")


@on_default(
    "The variance finds ambiguous transitions (AUROC; chance is 0.5)",
    source="paper",
    gated=True,
    arms={"study": DEFAULT, "untrained": UNTRAINED},
)
def finds_ambiguity(study: StudyResult, untrained: StudyResult) -> Finding:
    ours, control = (mean_interval(of_the_variance(each, "ambiguity_auroc")) for each in (study, untrained))
    return Finding.above(ours, 0.9).against("after one update", control)


@on_pooled("With the lab's pooled loss, the variance finds ambiguous transitions (AUROC)", source="paper")
def pooled_loss_finds_ambiguity(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(of_the_variance(study, "ambiguity_auroc")), 0.9)


@on_sparse("Under a sparse reward, the variance finds ambiguous transitions (AUROC)", source="paper")
def finds_sparse_ambiguity(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(of_the_variance(study, "ambiguity_auroc")), 0.9)


@on_default("The variance finds transitions far from the logs (AUROC)", source="paper")
def finds_the_unseen(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(of_the_variance(study, "unseen_auroc")), 0.5)


@on_default("Softmax weights recover the task from 4 informative transitions in 20 (accuracy)", source="paper")
def weighting_recovers_the_task(study: StudyResult) -> Finding:
    note = f"Equal weights: {of_the_variance(study, 'accuracy_mean').mean():.2f}"
    return Finding.above(mean_interval(of_the_variance(study, "accuracy_softmax")), 0.8, note)


@on_default("Softmax weights recover the task better than equal ones (gain in accuracy)", source="paper")
def weighting_beats_the_mean(study: StudyResult) -> Finding:
    return gain_on_the_mean(study)


@on_pooled(
    "With the lab's pooled loss, softmax weights recover the task better than equal ones (gain in accuracy)",
    source="paper",
)
def pooled_weighting_beats_the_mean(study: StudyResult) -> Finding:
    return gain_on_the_mean(study)


@on_dense(
    "CERTAIN raises the one-shot return (gain, averaged over the bases)", source="paper", published="By up to 36%"
)
def one_shot_gain(study: StudyResult) -> Finding:
    ours, theirs = (over_bases(of, study, "test/one_shot") for of in (certain, plain))
    return gain(ours.mean(0), theirs.mean(0), f"; gains: {by_base(ours - theirs)}")


@on_dense(
    "CERTAIN raises the zero-shot return (gain, averaged over the bases)", source="paper", published="By up to 34%"
)
def zero_shot_gain(study: StudyResult) -> Finding:
    return gain(*(over_bases(of, study, "test/zero_shot").mean(0) for of in (certain, plain)))


@on_dense("CERTAIN beats a plain base whose first episode is random (gain in one-shot return, averaged over the bases)")
def beats_a_random_first_episode(study: StudyResult) -> Finding:
    ours, theirs = over_bases(certain, study, "test/one_shot"), over_bases(plain, study, "test/one_shot_random")
    return gain(ours.mean(0), theirs.mean(0))


@on_sparse("CERTAIN raises the one-shot return under a sparse reward (gain)", source="paper")
def sparse_gain(study: StudyResult) -> Finding:
    ours = certain(study, "test/zero_shot")
    theirs = plain(study, "test/zero_shot")
    note = f"; zero-shot {ours.mean():.2f} against {theirs.mean():.2f}"
    return gain(certain(study, "test/one_shot"), plain(study, "test/one_shot"), note)


# Towards the lab's settings: its learner, its kind of logs, its latent size and its reward scale.
LAB = AS_PUBLISHED | {
    **{"learner": "sac", "reward_scale": 100, "target_rate": 0.01, "latent": 20, "hidden": [128, 128]},
    **{"batch_size": 24, "explorer_batch_size": 24, "steps": 3500},
}
SAC_LOGS = {"collector": "sac", "steps": 400, "lr": 3e-3, "hidden": [32, 32], "batch_size": 64}
COLLECTION = Arm(values=AS_PUBLISHED | {"generation": SAC_LOGS, "steps": 1})
FORMS_OF_CERTAIN = {
    "lab": {"uncertainty": "pooled", "pooling": "softmax"},
    "ours": {"uncertainty": "per_transition", "pooling": "inverse_variance"},
}
LONG_BASES, FRESH_SEEDS = ("classifier", "reconstruction"), {"seeds": 5, "first_seed": 10}


def on_sac_logs(logs: StudyResult, **values: Any) -> dict[str, Any]:
    return LAB | {"env": "point_robot", "data": str(logs.trials[0].artifact("logs.parquet")), **values}


def plain_bases(logs: StudyResult, **_: StudyResult) -> Arm:
    return Arm(values=on_sac_logs(logs, variant="plain", base=",".join(LONG_BASES)), **FRESH_SEEDS)


def tuned_arms(form: str) -> dict[str, Any]:
    """The arms that choose each base's β on the validation goals, and test it on other goals and seeds."""
    fixed = FORMS_OF_CERTAIN[form]

    def sweep(logs: StudyResult, **_: StudyResult) -> Arm:
        return Arm(values=on_sac_logs(logs, **fixed, base=",".join(LONG_BASES), beta="0,0.1,1"), seeds=2)

    def chosen(base: str, logs: StudyResult, tuning: StudyResult, **_: StudyResult) -> Arm:
        beta = next(each.config["beta"] for each in tuning.ranking if each.config["base"] == base)
        return Arm(values=on_sac_logs(logs, **fixed, base=base, beta=beta), **FRESH_SEEDS)

    tests = {base: partial(chosen, base) for base in LONG_BASES}
    return {"logs": COLLECTION, "without": plain_bases, "tuning": sweep, **tests}


def long_gain(base: str, studies: dict[str, StudyResult]) -> Finding:
    ours, theirs = studies[base], studies["without"]
    others = (
        f"{title} {ours.values(name).mean():.2f} against {theirs.values(name, base=base).mean():.2f}"
        for name, title in (("test/zero_shot", "zero-shot"), ("test/given_context", "given context"))
    )
    random = theirs.values("test/one_shot_random", base=base).mean()
    note = f" at β = {ours.trials[0].config['beta']:g}; {'; '.join(others)}; plain after a random episode {random:.2f}"
    return gain(ours.values("test/one_shot"), theirs.values("test/one_shot", base=base), note)


LONG: dict[str, Any] = {"scale": "long", "setting": "SAC on SAC's checkpoints, 5 fresh seeds"}
OF_THE_LAB: dict[str, Any] = LONG | {"source": "paper", "published": "By up to 36%", "arms": tuned_arms("lab")}
OF_OURS: dict[str, Any] = LONG | {"arms": tuned_arms("ours")}


@claim("CERTAIN in the lab's form raises the one-shot return of the classifier base (gain)", **OF_THE_LAB)
def labs_classifier(**studies: StudyResult) -> Finding:
    return long_gain("classifier", studies)


@claim("CERTAIN in the lab's form raises the one-shot return of the reconstruction base (gain)", **OF_THE_LAB)
def labs_reconstruction(**studies: StudyResult) -> Finding:
    return long_gain("reconstruction", studies)


@claim(
    "CERTAIN with a per-transition loss and inverse-variance weights raises the classifier's one-shot return (gain)",
    **OF_OURS,
)
def our_classifier(**studies: StudyResult) -> Finding:
    return long_gain("classifier", studies)


@claim(
    "CERTAIN with a per-transition loss and inverse-variance weights raises reconstruction's one-shot return (gain)",
    **OF_OURS,
)
def our_reconstruction(**studies: StudyResult) -> Finding:
    return long_gain("reconstruction", studies)
