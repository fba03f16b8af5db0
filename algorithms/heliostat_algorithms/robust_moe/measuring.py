"""A model's audit on a set of images, as figures and image by image."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from heliostat_algorithms.common.images import Images
from heliostat_algorithms.robust_moe.attacks import PGD, audit
from heliostat_algorithms.robust_moe.certificates import certify
from heliostat_algorithms.robust_moe.config import RobustMoEConfig
from heliostat_algorithms.robust_moe.mixtures import Dual, Mixture, evaluating

RADII = (0.5, 1, 2, 4, 8)  # in 255ths


@dataclass(frozen=True)
class Bench:
    config: RobustMoEConfig
    images: Images
    rows: np.ndarray
    device: str

    def _batches(self) -> list[tuple[np.ndarray, Tensor]]:
        size = 8 * self.config.batch_size
        parts = (self.rows[start : start + size] for start in range(0, len(self.rows), size))
        return [(rows, self.images.batch(rows, self.device)) for rows in parts]

    @torch.no_grad()
    def predict(self, model: Mixture | Dual) -> dict[str, np.ndarray]:
        """Each image's class, its (robust) mixture's expert and, where there is one, its certified radius."""
        router, parts = (model.robust if isinstance(model, Dual) else model).router, []
        with evaluating(model):
            for _, batch in self._batches():
                found = {"class": model(batch).argmax(1), "expert": router(batch).argmax(1)}
                radii = certify(model, batch)
                parts.append(found if radii is None else found | {"radius": radii})
        return _joined(parts)

    def measure(self, model: Mixture | Dual, targets: Tensor) -> dict[str, float]:
        attack = self.config.attack
        pgd = PGD(attack.eps, attack.test_stride, attack.test_steps)
        withstood = _joined([audit(model, batch, targets[rows], pgd) for rows, batch in self._batches()])
        figures = {name: column.mean() for name, column in withstood.items()}
        predicted = self.predict(model)
        if "radius" in predicted:
            radii = np.where(withstood["accuracy"], predicted["radius"], 0)
            figures |= {f"certified/{radius:g}_of_255": (radii > radius / 255).mean() for radius in RADII}
            figures["certified_accuracy"] = (radii > attack.eps).mean()
            figures["certified_but_broken"] = ((radii > attack.eps) & ~withstood["robust_accuracy"]).sum()
        if isinstance(model, Mixture) and len(model.experts) > 1:
            for expert in range(len(model.experts)):
                own = predicted["expert"] == expert
                figures[f"expert_{expert}/load"] = own.mean()
                if own.any():
                    for name in "accuracy", "robust_accuracy":
                        figures[f"expert_{expert}/{name}"] = withstood[name][own].mean()
        return figures


def _joined(parts: list[dict[str, Tensor]]) -> dict[str, np.ndarray]:
    return {name: torch.cat([part[name] for part in parts]).cpu().numpy() for name in parts[0]}
