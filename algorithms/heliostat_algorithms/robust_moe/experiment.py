"""A whole trial: train each mixture from the same start, audit it, choose one, and turn the dual model's dial."""

import copy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from heliostat_algorithms.common.classifiers import Label, encode_labels
from heliostat_algorithms.common.images import Images, augment, split
from heliostat_algorithms.common.journal import Journal
from heliostat_algorithms.common.saving import load_weights
from heliostat_algorithms.common.stages import Stages
from heliostat_algorithms.common.training import cosine, descend
from heliostat_algorithms.robust_moe.attacks import PGD, CarriedAttack
from heliostat_algorithms.robust_moe.config import ONE_NETWORK, Method, RobustMoEConfig
from heliostat_algorithms.robust_moe.losses import imbalance, training_loss
from heliostat_algorithms.robust_moe.measuring import Bench
from heliostat_algorithms.robust_moe.mixtures import Dual, Mixture, as_dense, build_mixture
from heliostat_base.errors import UsageError

Figures = dict[str, float]
_SAMPLE, _HALF_CYCLE = 4096, 500


@dataclass(frozen=True)
class Outcome:
    classes: list[Label]
    standard: Mixture
    robust: Mixture  # the one delivered, which is the standard one if nothing was trained
    joint: Dual | None
    audits: dict[str, Figures]  # on the test images
    validation_accuracy: float  # the robust mixture's, under the route-aware attack
    method: Method  # that of the robust mixture
    candidates: dict[str, float]  # the validation accuracy of each


def dial_name(alpha: float) -> str:
    return f"dual_{alpha:g}"


def number_labels(labels: np.ndarray | None) -> tuple[list[Label], np.ndarray]:
    """Number the classes. Small whole numbers are a model's own outputs, and other labels go in sorted order."""
    classes, codes = encode_labels(labels)
    if labels is not None and labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < 10_000:
        return list(range(int(labels.max()) + 1)), labels
    return classes, codes


class Experiment:
    """Trains and audits the mixtures. `weights` are the standard one as they are, and the start of every other."""

    def __init__(
        self,
        config: RobustMoEConfig,
        images: Images,
        *,
        weights: str | None = None,
        seed: int = 0,
        device: str = "cpu",
        journal: Journal | None = None,
    ) -> None:
        if images.labels is None:
            raise UsageError("The images have no labels. Put them in a folder for each class.")
        self._config, self._images, self._device, self._stages = config, images, device, Stages(journal, seed)
        self._classes, codes = number_labels(images.labels)
        self._targets = torch.tensor(codes, dtype=torch.long, device=device)
        self._train, validation, test = split(images, config.test_share, config.validation_share)
        test = test if config.steps or images.is_test.any() else np.concatenate([test, self._train])
        self._validation = Bench(config, images, validation[: config.attack.images], device)
        self.test = Bench(config, images, test[: config.attack.images], device)
        self._pgd = PGD(config.attack.eps, config.attack.train_stride, config.attack.train_steps)

        self._stages.seed("start")
        self._start = build_mixture(config, images.batch(self._train[:_SAMPLE]), len(self._classes))
        self._is_trained = bool(weights)
        if weights:
            load_weights(self._start, weights)
        if len(self._start.experts) == 1 and {"rt_er", "labelled_other"} & set(config.methods):
            raise UsageError("rt_er and labelled_other train a second expert, and this model has one.")

    def run(self) -> Outcome:
        config = self._config
        audits: dict[str, Figures] = {}
        validations: dict[Method, Figures] = {}
        mixtures: dict[Method, Mixture] = {}
        for method in config.methods:
            mixtures[method] = self._trained(method)
            audits[method] = self._audit(method, mixtures[method], self.test)
            if method in config.candidates:
                validations[method] = self._audit(f"validation/{method}", mixtures[method], self._validation)
            chosen = max(validations, key=lambda name: validations[name]["robust_accuracy"], default=method)
            mixtures = {name: mixtures[name] for name in mixtures if name in ("standard", chosen)}  # frees the rest
        standard, robust, joint = mixtures["standard"], mixtures[chosen], None
        validation = self._stages.measure("validation", lambda: validations[chosen])
        self._stages.measure("test", lambda: audits[chosen])
        if robust is not standard:
            dual = partial(Dual, standard, robust, mix=config.dual.mix)
            self._audit("validation/dual", dual(config.dual.alpha), self._validation)
            for alpha in sorted({*config.dual.dial, config.dual.alpha}):
                audits[dial_name(alpha)] = self._audit(dial_name(alpha), dual(alpha), self.test)
            if config.dual.joint_steps:
                joint = self._jointly_trained(copy.deepcopy(dual(config.dual.alpha)), chosen)
                audits["joint"] = self._audit("joint", joint, self.test)
        scores = {str(name): found["robust_accuracy"] for name, found in validations.items()}
        return Outcome(self._classes, standard, robust, joint, audits, validation["robust_accuracy"], chosen, scores)

    def _audit(self, name: str, model: Mixture | Dual, bench: Bench) -> Figures:
        return self._stages.measure(name, partial(bench.measure, model, self._targets))

    def _batch(self) -> tuple[Tensor, Tensor]:
        rows = self._train[torch.randint(len(self._train), (self._config.batch_size,)).numpy()]
        return augment(self._images.batch(rows, self._device), self._config.augment), self._targets[rows]

    def _loss(
        self, method: Method, model: Mixture, images: Tensor, labels: Tensor, all_experts: bool = False
    ) -> Tensor:
        loss = training_loss(method, model, images, labels, self._pgd, self._config.beta, all_experts=all_experts)
        return loss + self._config.balance * imbalance(model, images) if model.routing == "learned" else loss

    def _rate(self, step: int, steps: int) -> float:
        config = self._config
        if config.schedule == "cosine":
            return cosine(config.lr, step, steps)
        return config.lr * (1 - abs(step / _HALF_CYCLE % 2 - 1) / 2)

    def _trained(self, method: Method) -> Mixture:
        model = copy.deepcopy(as_dense(self._start) if method in ONE_NETWORK else self._start).to(self._device).train()
        optimizer = torch.optim.Adam(model.parameters())
        steps = 0 if method == "standard" and self._is_trained else self._config.steps_of(method)
        carried = self._carried_attack() if method == "carried" else None

        def take_step(step: int) -> dict[str, Tensor]:
            self._stages.seed("batch", step)  # every method draws the same images
            loss = self._carried_loss(model, carried) if carried else self._loss(method, model, *self._batch())
            descend(optimizer, loss, self._rate(step, steps))
            return {"loss": loss}

        self._stages.train(f"{method}/train", model, [optimizer, carried] if carried else [optimizer], steps, take_step)
        return model.eval()

    def _carried_attack(self) -> CarriedAttack:
        self._stages.seed("carried")
        pgd = PGD(self._config.attack.eps, self._config.attack.carried_stride, 1)
        return CarriedAttack(pgd, (len(self._train), *self._images.pixels.shape[1:]))

    def _carried_loss(self, model: Mixture, attack: CarriedAttack) -> Tensor:
        """The offsets belong to the plain images, so the attack goes through the augmentation that the step takes."""
        places = torch.randint(len(self._train), (self._config.batch_size,)).unique()  # an image has one offset
        rows, view = self._train[places.numpy()], torch.get_rng_state()

        def loss(images: Tensor) -> Tensor:
            torch.set_rng_state(view)
            return functional.cross_entropy(model(augment(images, self._config.augment)), self._targets[rows])

        return loss(attack(model, places, self._images.batch(rows, self._device), loss))

    def _jointly_trained(self, dual: Dual, method: Method) -> Dual:
        """JTDMoE: a robust step on the robust mixture, and then a clean step on the dual. Each has its own Adam."""
        settings = self._config.dual
        moved = dual if settings.joint_updates == "both" else dual.standard
        lower, upper = (torch.optim.Adam(each.parameters(), settings.joint_lr) for each in (dual.robust, moved))

        def take_step(_: int) -> dict[str, Tensor]:
            images, labels = self._batch()
            robust_loss = self._loss(method, dual.robust, images, labels, settings.joint_experts == "all")
            descend(lower, robust_loss)
            clean_loss = functional.cross_entropy(dual(images), labels)
            descend(upper, clean_loss)
            return {"robust_loss": robust_loss, "clean_loss": clean_loss}

        self._stages.train("joint/train", dual.train(), [lower, upper], settings.joint_steps, take_step)
        return dual.eval()
