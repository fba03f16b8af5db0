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
    """Score adding and erasing on images that the generator never saw, with their own class and with another."""
    labels, names = np.asarray(images.labels).astype(str), generator.card.classes
    rows = np.flatnonzero(np.isin(labels, names))[:_MOST_FITTED]
    if len(set(labels[rows])) < 2:
        return {}
    judge = SVC().fit(images.batch(rows).flatten(1), labels[rows])
    rng = np.random.default_rng(seed)
    guidance = generator.usual_guidance if config.guidance is None else config.guidance
    hits: dict[str, list[bool]] = {"added": [], "own_survives": [], "other_survives": [], "null_survives": []}
    hits["added_unguided"] = []
    for own in sorted(set(labels[rows[:_SEEDS]])):
        chosen = rows[:_SEEDS][labels[rows[:_SEEDS]] == own]
        x = generator.encode(images.batch(chosen))
        other = str(rng.choice([name for name in names if name != own]))
        fresh = own_noise(x, [(seed, int(row)) for row in chosen])
        results = [add_class(generator, x, other, config.levels, guidance, fresh)]
        for name in own, other, None:
            results.append(erase_class(generator, x, name, config.levels, config.erasing_eta, fresh))
        results.append(add_class(generator, x, other, config.levels, 0, fresh))
        for found, result, expected in zip(hits.values(), results, (other, own, own, own, other), strict=True):
            found.extend(judge.predict(generator.decode(result, x.shape[1:]).clamp(0, 1).flatten(1).cpu()) == expected)
    return {name: float(np.mean(found)) for name, found in hits.items()}
