"""A task's pairs, from a diffusers pipeline, a saved stand-in, or one that is trained first."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from heliostat_algorithms.common.stages import Stages
from heliostat_algorithms.ucdm.audit import audit
from heliostat_algorithms.ucdm.config import UCDMConfig
from heliostat_algorithms.ucdm.generators import Generator, StandIn, StandInCard, train_stand_in
from heliostat_algorithms.ucdm.pairs import Pairs, PartCache, generate_pairs
from heliostat_algorithms.ucdm.protocol import Task
from heliostat_algorithms.ucdm.text_to_image import open_pipeline
from heliostat_base.errors import UsageError


def pairs_for(
    config: UCDMConfig,
    task: Task,
    generator: tuple[str, str] | None,
    stages: Stages,
    seed: int,
    device: str,
    results: Path,
    cache: str,
) -> Pairs:
    """`generator` is a folder with the digest of its content. Without one, a stand-in is left in `results`."""
    settings, (folder, digest) = config.pairing, generator or ("", "")
    pairing_device = ("cuda" if settings.gpus_per_task else "cpu") if settings.tasks else device
    opener: Callable[[], Generator]
    if folder and not Path(folder, StandInCard.FILE).exists():
        opener = partial(open_pipeline, folder, settings.prompt, settings.resolution, pairing_device, digest)
    else:
        if task.for_generator:
            stand_in = train_stand_in(task.for_generator, config.stand_in, stages, device)
            stand_in.save(results / "generator")
            if task.test:
                stages.measure("audit", partial(audit, stand_in, task.test, settings, seed))
        elif (stand_in := StandIn.load(folder)).card.shape != (shape := task.folder.pixels.shape[1:]):
            raise UsageError(f"The generator makes images of {stand_in.card.shape}, not {shape}. Set size.")
        digest, opener = stand_in.digest(), partial(stand_in.cpu().to, pairing_device)
    parts = PartCache(cache, f"{digest} on {pairing_device}", settings, seed)
    return generate_pairs(opener, task.folder, task.classes, settings, seed, parts)
