"""The trained mixtures on disk."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch

from heliostat_algorithms.common.classifiers import Label
from heliostat_algorithms.common.images import Images
from heliostat_algorithms.common.saving import ModelCard, load_weights
from heliostat_algorithms.robust_moe.config import ONE_NETWORK, Architecture, RobustMoEConfig
from heliostat_algorithms.robust_moe.experiment import Outcome
from heliostat_algorithms.robust_moe.mixtures import Dual, Mixture, as_dense, build_mixture
from heliostat_base.errors import UsageError

Choice = Literal["robust", "standard", "dual", "joint"]


class Card(ModelCard):
    FILE = "robust_moe.json"
    KIND = "a model that robust_moe saved"
    architecture: Architecture
    method: str
    shape: tuple[int, int, int]
    classes: list[Label]
    alpha: float
    mix: Literal["logits", "probabilities"]
    validation_accuracy: float


def save_models(config: RobustMoEConfig, outcome: Outcome, images: Images, folder: Path) -> None:
    mixtures = {"standard": outcome.standard, "robust": outcome.robust}
    if outcome.joint:
        mixtures |= {"joint_standard": outcome.joint.standard, "joint_robust": outcome.joint.robust}
    card = Card(
        architecture=Architecture.taken_from(config),
        method=outcome.method,
        shape=images.pixels.shape[1:],
        classes=outcome.classes,
        alpha=config.dual.alpha,
        mix=config.dual.mix,
        validation_accuracy=outcome.validation_accuracy,
    )
    card.write_to(folder, **mixtures)


@dataclass(frozen=True)
class Saved:
    folder: Path
    card: Card
    architecture: Architecture

    @classmethod
    def load(cls, folder: str | Path, own: Architecture | None = None) -> Self:
        """Read a saved folder's card. For a model or an expert of your own, name it again in `own`."""
        card = Card.read_from(folder)
        saved = card.architecture
        if not saved.is_built_in and (own is None or (own.model, own.expert) != (saved.model, saved.expert)):
            raise UsageError(f"These weights belong to {saved.model or saved.expert!r}. Pass that, and its arguments.")
        if own and not saved.is_built_in:
            saved = saved.model_copy(update={"expert_args": own.expert_args, "model_args": own.model_args})
        return cls(Path(folder), card, saved)

    def model(self, choice: Choice = "robust", alpha: float | None = None, mix: str | None = None) -> Mixture | Dual:
        """Load the chosen model in eval mode. `alpha` and `mix` turn a dual model's dial, with no training."""
        if choice in ("robust", "standard"):
            return self._mixture(choice)
        prefix = "joint_" if choice == "joint" else ""
        standard, robust = (self._mixture(prefix + name) for name in ("standard", "robust"))
        return Dual(standard, robust, self.card.alpha if alpha is None else alpha, mix or self.card.mix).eval()

    def _mixture(self, name: str) -> Mixture:
        path = self.folder / f"{name}.safetensors"
        if not path.exists():
            raise UsageError(f"The saved folder has no {name} mixture.")
        mixture = build_mixture(self.architecture, torch.zeros(2, *self.card.shape), len(self.card.classes))
        mixture = as_dense(mixture) if self.card.method in ONE_NETWORK and name.endswith("robust") else mixture
        load_weights(mixture, path)
        return mixture.eval()

    def targets(self, images: Images) -> torch.Tensor | None:
        """The images' labels as the model numbers them. Refuses images that it cannot take."""
        if images.pixels.shape[1:] != self.card.shape:
            raise UsageError(f"The model takes images of shape {self.card.shape}, not {images.pixels.shape[1:]}.")
        if images.labels is None:
            return None
        places = {str(name).casefold(): place for place, name in enumerate(self.card.classes)}
        names = [str(label).casefold() for label in np.asarray(images.labels).tolist()]
        if unknown := set(names) - places.keys():
            raise UsageError(f"The model knows no class {min(unknown)!r}.")
        return torch.tensor([places[name] for name in names])
