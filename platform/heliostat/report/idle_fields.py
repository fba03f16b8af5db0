"""Find swept fields that never reached the training, and so make a ranking look better founded than it is."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from heliostat.results import ConfigResult, StudyResult

_MOST_PAIRS_READ = 10


def idle_warning(study: StudyResult) -> str | None:
    """Name the fields whose values, with all else equal, always gave one curve."""
    configs = [each for each in study.configs if study.is_complete(each)]
    fields = [name for name in study.configs[0].values if _varies(configs, name)] if configs else []
    idle = fields if _are_idle(study, configs, fields) else [e for e in fields if _are_idle(study, configs, [e])]
    if not idle:
        return None
    return (
        f"The values of {', '.join(idle)} made no difference: their curves are identical. Usually the job ignores "
        "them, overwrites them from a file of settings, or loads the checkpoint of an earlier run."
    )


def _varies(configs: list[ConfigResult], field: str) -> bool:
    return any(each.values.get(field) != configs[0].values.get(field) for each in configs)


def _are_idle(study: StudyResult, configs: list[ConfigResult], fields: Collection[str]) -> bool:
    alike = defaultdict(list)
    for config in configs:
        alike[repr([value for name, value in config.values.items() if name not in fields])].append(config)
    pairs = [(first, each) for first, *others in alike.values() for each in others]
    names = [objective.name for objective in study.objectives]
    if not pairs or any(one.samples(name) != other.samples(name) for one, other in pairs for name in names):
        return False
    return all(
        np.array_equal(own.curves().get(name, ()), its.curves().get(name, ()), equal_nan=True)
        for one, other in pairs[:_MOST_PAIRS_READ]
        for own, its in zip(one.trials, other.trials, strict=True)
        for name in names
    )
