"""The Ray actor that Tune places. It stands apart, so that starting one imports nothing of the driver's."""

import sys
from contextlib import nullcontext
from typing import Any

from heliostat.cluster.collector import lasting_imports

# A driver has Tune already, and its process is the user's.
with nullcontext() if "ray.tune" in sys.modules else lasting_imports():
    from ray import tune

    from heliostat.cluster.bundles import see_trial_gpus
    from heliostat.cluster.place import this_node
    from heliostat.trial.attempt import Attempt, Context
    from heliostat.trial.supervision.ranks import run_on_ranks
    from heliostat.trial.supervision.supervisor import Supervisor, pass_on_sigterm
    from heliostat_base.buckets import Patience


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], context: Context) -> None:  # type: ignore[override]
        self._context, self._supervisor = context, Supervisor(context)
        self._attempt: Attempt | None = None
        Patience.trusts_addresses = True
        pass_on_sigterm()
        if context.resources.gpus and not context.distributed:
            see_trial_gpus(context.resources.gpus)

    def take(self, attempt: str) -> str:
        """Take the attempt for the next step, and return this node's id."""
        self._attempt = Attempt.model_validate_json(attempt)
        return this_node()

    def step(self) -> dict[str, Any]:
        attempt, self._attempt = self._attempt, None
        if attempt is None:
            return {"end": None}
        end = run_on_ranks(self._context, attempt) if self._context.distributed else self._supervisor.run(attempt)
        return {"end": end.model_dump_json()}

    def cleanup(self) -> None:
        self._supervisor.close()
