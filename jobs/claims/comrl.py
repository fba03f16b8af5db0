"""CERTAIN's claims, on the point robot. Returns are means over the 10 test goals and 5 seeds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import paired_interval

BASES = ("classifier", "reconstruction", "focal")
QUICK = {"evaluations": 1}
DENSE = Arm(values=QUICK | {"base": ",".join(BASES), "variant": "plain,certain"}, seeds=5)
POOLED = Arm(values=QUICK | {"uncertainty": "pooled", "steps": 1000}, seeds=5)  # the encoder alone
SPARSE = Arm(values=QUICK | {"env_args": {"sparse": True}, "variant": "plain,certain"}, seeds=5)
SPARSE_ENCODERS = Arm(values=QUICK | {"env_args": {"sparse": True}, "steps": 1000}, seeds=15)

on_dense = partial(claim, setting="Small networks, TD3+BC, scripted logs", arms={"study": DENSE})


def certain(study: StudyResult, metric: str, **where: Any) -> np.ndarray:
    return study.values(metric, variant="certain", **where)


def plain(study: StudyResult, metric: str, **where: Any) -> np.ndarray:
    return study.values(metric, variant="plain", **where)


def listed(values: list[float]) -> str:
    return ", ".join(f"{each:.2f}" for each in values)


def over_bases(of: Callable[..., np.ndarray], study: StudyResult, metric: str) -> np.ndarray:
    return np.array([of(study, metric, base=base) for base in BASES])


def gain(ours: np.ndarray, theirs: np.ndarray, note: str = "") -> Finding:
    return Finding.above(paired_interval(ours, theirs), 0, f"{ours.mean():.2f} against {theirs.mean():.2f}{note}")


@on_dense("Given a logged context, every base finds the goal (the lowest return)", gated=True)
def given_context_works(study: StudyResult) -> Finding:
    without, with_it = (over_bases(of, study, "test/given_context").mean(1).tolist() for of in (plain, certain))
    yardsticks = f"expert {study.values('test/expert')[0]:.2f}, best task-blind {study.values('test/blind')[0]:.2f}"
    note = f"plain {listed(without)}; CERTAIN {listed(with_it)}; {yardsticks}"
    return Finding.above(min(*without, *with_it), -8, note)


@on_dense("A self-collected context costs a plain base much of its return (the least drop)", source="paper", gated=True)
def own_context_hurts(study: StudyResult) -> Finding:
    given, own = over_bases(plain, study, "test/given_context"), over_bases(plain, study, "test/one_shot")
    drops = (given - own).mean(1).tolist()
    return Finding.above(min(drops), 5, listed(drops))


def of_the_classifier(metric: str, dense: StudyResult, pooled: StudyResult, sparse: StudyResult) -> list[float]:
    return [certain(study, f"variance/{metric}", base="classifier").mean() for study in (dense, pooled, sparse)]


CLASSIFIERS = {"dense": DENSE, "pooled": POOLED, "sparse": SPARSE_ENCODERS}
FORMS = "Classifier: dense, dense with the pooled loss, sparse (15 seeds)"
on_classifiers = partial(claim, setting=FORMS, arms=CLASSIFIERS)


@on_classifiers("The variance finds ambiguous transitions (the lowest AUROC)", source="paper", gated=True)
def finds_ambiguity(**studies: StudyResult) -> Finding:
    values = of_the_classifier("ambiguity_auroc", **studies)
    return Finding.above(min(values), 0.9, listed(values))


@on_classifiers("The variance finds transitions far from the logs (the lowest AUROC)", source="paper")
def finds_the_unseen(**studies: StudyResult) -> Finding:
    values = of_the_classifier("unseen_auroc", **studies)
    return Finding.above(min(values), 0.5, listed(values))


@on_classifiers(
    "Softmax weights recover the task from 4 informative transitions in 20 (the lowest accuracy)",
    source="paper",
    gated=True,
)
def weighting_recovers_the_task(**studies: StudyResult) -> Finding:
    values, inverse = (of_the_classifier(f"accuracy_{each}", **studies) for each in ("softmax", "inverse_variance"))
    return Finding.above(min(values), 0.8, f"{listed(values)}; inverse variance {listed(inverse)}")


def gains_on_the_mean(studies: dict[str, StudyResult], chosen: slice) -> Finding:
    ours, means = (of_the_classifier(f"accuracy_{each}", **studies)[chosen] for each in ("softmax", "mean"))
    return Finding.above(min(np.subtract(ours, means)), 0.1, f"the mean has {listed(means)}")


@on_classifiers(
    "Softmax weights recover the task better than the mean does (the lesser gain)",
    source="paper",
    gated=True,
    setting="Classifier: dense, sparse",
)
def weighting_beats_the_mean(**studies: StudyResult) -> Finding:
    return gains_on_the_mean(studies, slice(0, 3, 2))


@on_classifiers(
    "With the lab's pooled loss, softmax weights beat the mean", source="paper", setting="Classifier, dense"
)
def pooled_weighting_beats_the_mean(**studies: StudyResult) -> Finding:
    return gains_on_the_mean(studies, slice(1, 2))


@on_dense(
    "CERTAIN raises the one-shot return (gain, averaged over the bases)", source="paper", published="By up to 36%"
)
def one_shot_gain(study: StudyResult) -> Finding:
    ours, theirs = (over_bases(of, study, "test/one_shot") for of in (certain, plain))
    return gain(ours.mean(0), theirs.mean(0), f"; by base {listed((ours - theirs).mean(1))}")


@on_dense("CERTAIN raises the zero-shot return", source="paper", published="By up to 34%")
def zero_shot_gain(study: StudyResult) -> Finding:
    return gain(*(over_bases(of, study, "test/zero_shot").mean(0) for of in (certain, plain)))


@on_dense("CERTAIN beats a plain base whose first episode is random (one-shot)")
def beats_a_random_first_episode(study: StudyResult) -> Finding:
    ours, theirs = over_bases(certain, study, "test/one_shot"), over_bases(plain, study, "test/one_shot_random")
    return gain(ours.mean(0), theirs.mean(0))


@claim(
    "CERTAIN raises the one-shot return under a sparse reward",
    source="paper",
    setting="Classifier",
    arms={"study": SPARSE},
)
def sparse_gain(study: StudyResult) -> Finding:
    ours = certain(study, "test/zero_shot")
    theirs = plain(study, "test/zero_shot")
    note = f"; zero-shot {ours.mean():.2f} against {theirs.mean():.2f}"
    return gain(certain(study, "test/one_shot"), plain(study, "test/one_shot"), note)


# Towards the lab's settings: its learner, its kind of logs, its latent size and its reward scale.
LAB = QUICK | {
    **{"learner": "sac", "reward_scale": 100, "target_rate": 0.01, "latent": 20, "hidden": [128, 128]},
    **{"batch_size": 24, "explorer_batch_size": 24, "steps": 3500},
}
SAC_LOGS = {"collector": "sac", "steps": 400, "lr": 3e-3, "hidden": [32, 32], "batch_size": 64}
COLLECTION = Arm(values=QUICK | {"generation": SAC_LOGS, "steps": 1})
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


@claim("The lab's form raises the classifier's one-shot return", **OF_THE_LAB)
def labs_classifier(**studies: StudyResult) -> Finding:
    return long_gain("classifier", studies)


@claim("The lab's form raises reconstruction's one-shot return", **OF_THE_LAB)
def labs_reconstruction(**studies: StudyResult) -> Finding:
    return long_gain("reconstruction", studies)


@claim("The per-transition loss with inverse-variance weights raises the classifier's one-shot return", **OF_OURS)
def our_classifier(**studies: StudyResult) -> Finding:
    return long_gain("classifier", studies)


@claim("The per-transition loss with inverse-variance weights raises reconstruction's return", **OF_OURS)
def our_reconstruction(**studies: StudyResult) -> Finding:
    return long_gain("reconstruction", studies)
