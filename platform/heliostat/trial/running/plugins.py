"""Entry points that other libraries call inside an attempt or its children."""

from typing import Any

from heliostat.trial.channel import Channel


def open_mlflow_store(store_uri: str, artifact_uri: str | None = None) -> Any:
    from heliostat.adapters.mlflow_store import TrialTrackingStore  # not before MLflow has been imported whole

    channel = Channel.of_this_attempt()
    return TrialTrackingStore(channel.tell, channel.ask)
