"""Whether a generator adds and erases what it is asked to, as judged by an SVM fitted to real, labelled images."""

import numpy as np
import torch
from sklearn.svm import SVC

from heliostat_algorithms.common.images import Images
from heliostat_algorithms.ucdm.config import PairConfig
from heliostat_algorithms.ucdm.generators import StandIn
from heliostat_algorithms.ucdm.pairs import add_class, erase_class, own_noise

_SEEDS, _MOST_FITTED = 200, 2000


@torch.no_grad()
def audit(generator: StandIn, images: Images, config: PairConfig, seed: int) -> dict[str, float]:
    """On images that the generator never saw. Each is also tried with a class that is not its own."""
    labels, names = np.asarray(images.labels).astype(str), generator.card.classes
    rows = np.flatnonzero(np.isin(labels, names))[:_MOST_FITTED]
    if len(set(labels[rows])) < 2:
        return {}
    judge, rng = SVC().fit(images.batch(rows).flatten(1), labels[rows]), np.random.default_rng(seed)
    guidance = generator.usual_guidance if config.guidance is None else config.guidance
    hits: dict[str, list[bool]] = {"added": [], "own_survives": [], "other_survives": [], "null_survives": []}
    for own in sorted(set(labels[rows[:_SEEDS]])):
        chosen = rows[:_SEEDS][labels[rows[:_SEEDS]] == own]
        x, other = generator.encode(images.batch(chosen)), str(rng.choice([name for name in names if name != own]))
        fresh = own_noise(x, [(seed, int(row)) for row in chosen])
        results = [add_class(generator, x, other, config.levels, guidance, fresh)]
        results += [
            erase_class(generator, x, name, config.levels, config.erasing_eta, fresh) for name in (own, other, None)
        ]
        for found, result, expected in zip(hits.values(), results, (other, own, own, own), strict=True):
            found.extend(judge.predict(generator.decode(result, x.shape[1:]).clamp(0, 1).flatten(1).cpu()) == expected)
    return {name: float(np.mean(found)) for name, found in hits.items()}
