"""What a program's source and the names of its options tell about it."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from heliostat.spec.programs import Option, Unit
from heliostat.spec.redaction import Scrubber, is_secret_field
from heliostat_base.errors import UsageError

_SEEDS = ("seed", "random_seed", "manual_seed", "rng_seed", "rand_seed", "seed_everything", "random_state")
# In order of trust: `num_steps`, for one, is also the length of a rollout.
_BUDGETS: dict[str, Unit] = {
    **dict.fromkeys(("total_timesteps", "max_iters", "max_train_steps", "num_train_steps", "train_steps"), "step"),
    **dict.fromkeys(("epochs", "num_epochs", "n_epochs", "max_epochs"), "epoch"),
    **dict.fromkeys(("total_epochs", "train_epochs", "num_epoch", "n_epoch", "max_epoch"), "epoch"),
    **dict.fromkeys(("total_steps", "max_steps"), "step"),
    **dict.fromkeys(("num_train_epochs", "epoch"), "epoch"),
    **dict.fromkeys(("steps", "iters", "iterations", "num_iters", "max_iter", "num_steps", "n_steps"), "step"),
}
_PAUSES = re.compile(rb"\b(transformers|trl|lightning|pytorch_lightning)\b[\s\S]*Trainer|LightningCLI|get_checkpoint")
_USES_GPU = re.compile(rb"\b(torch|jax|tensorflow|keras|transformers|lightning|cupy|cuda|torchrun|deepspeed)\b")


def of_sources(sources: Iterable[bytes]) -> dict[str, Any]:
    """Return the fields of a `Program` that its code decides."""
    whole = b"\n".join(sources)
    return {"pauses": bool(_PAUSES.search(whole)), "uses_gpu": bool(_USES_GPU.search(whole))}


def seed_option(options: Sequence[Option]) -> str | None:
    numeric = [each for each in options if each.form in ("value", "override") and each.type not in ("text", "bool")]
    return next((found.name for name in _SEEDS if (found := _named(name, numeric))), None)


def budget_fields(options: Sequence[Option], given: Collection[str]) -> dict[str, Any]:
    """Return the fields of a `Program` that name the option for its length. One that the launch sets comes first."""
    positive = [each for each in options if type(each.default) in (int, float) and each.default > 0]
    for candidates in [each for each in options if each.name in given], positive:
        for name, unit in _BUDGETS.items():
            if found := _named(name, candidates):
                return {"budget": found.name, "unit": unit}
    return {}


def _named(name: str, options: Sequence[Option]) -> Option | None:
    """Return the outermost option whose dotted name ends in `name`, however its words are joined."""
    letters = name.replace("_", "")
    matching = (each for each in options if re.sub(r".*\.|[-_]", "", each.name).lower() == letters)
    return min(matching, key=lambda each: each.name.count("."), default=None)


def refuse_secrets(words: Sequence[str]) -> None:
    """Refuse a secret among a command's own words, which are stored and shown as they are."""
    scrub = Scrubber()
    for before, word in zip(["", *words], words, strict=False):
        name, equals, value = word.partition("=")
        name, value = (name, value) if equals else (before if before.startswith("-") else "", word)
        is_literal = value and not value.startswith(("{", "-", "$"))
        if scrub(word) != word or (is_literal and is_secret_field(name.lstrip("-"))):
            raise UsageError("The command holds a secret. Write {api_key} in its place, and pass api_key=VALUE.")
