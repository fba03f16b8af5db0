"""A home on GCS, through pyarrow's real client and an emulator of the service."""

import json
import os

import pytest
import requests

from cluster.testbed import descent
from cluster.testbed.laptop import Laptop
from cluster.testbed.processes import Daemon, free_port
from cluster.testbed.servers import BUCKET
from heliostat.data.sources import list_files
from heliostat.storage.folder import Folder
from heliostat.storage.home import Home


@pytest.fixture
def gcs(tmp_path):
    """Makes the URI of a folder in the bucket."""
    pytest.importorskip("gcp_storage_emulator", reason="it comes with the extra `dev`")
    port = free_port()
    command = ["gcp-storage-emulator", "start", "--host=127.0.0.1", f"--port={port}", "--in-memory"]
    with Daemon([*command, f"--default-bucket={BUCKET}"], tmp_path / "gcs.log") as emulator:
        bucket = f"http://127.0.0.1:{port}/storage/v1/b/{BUCKET}"
        emulator.wait_until(lambda: requests.get(bucket, timeout=10).ok, "the bucket")
        yield lambda name: f"gs://anonymous@{BUCKET}/{name}?endpoint_override=127.0.0.1:{port}&scheme=http"


def test_folders_that_have_no_marker_are_listed_and_removed(gcs):
    folder = Folder.at(gcs("home"))
    for name in ("1/deep/file", "1/file", "2/file", "file", ".hidden/file"):
        folder.write(name, b"content")
    assert folder.names() == ["1", "2", "file"]

    for name in ("1", "file", "never-there"):
        folder.remove(name)
    assert folder.names() == ["2"]


def test_an_input_includes_its_subfolders(gcs):
    names = ["2024/a.txt", "2024/late/b.txt", "c.txt"]
    for name in names:
        Folder.at(gcs("corpus")).write(name, b"content")
    assert [file.name for file in list_files(gcs("corpus"))] == names


@pytest.mark.slow
def test_a_killed_trial_resumes_from_gcs_and_is_then_reused(gcs, tmp_path):
    laptop = Laptop(
        tmp_path, {"HELIOSTAT_HOME": gcs("home"), "NODE_NAME": "laptop", "RAY_TMPDIR": os.environ["RAY_TMPDIR"]}
    )
    gate = Folder.at(gcs("gate"))
    command = ["heliostat", "run", "descent.py", f"gate={gcs('gate')}", "--json=result.json"]

    def launch():
        laptop.run(*command)
        return json.loads((laptop.project / "result.json").read_text())["trials"][0]

    with Daemon(command, tmp_path / "killed.log", laptop.environment, laptop.project) as killed:
        killed.wait_until(lambda: gate.has("laptop"), "the trial to pass its checkpoint")
    gate.write("open", b"")
    resumed, repeated = launch(), launch()

    assert (resumed["status"], resumed["attempts"]) == ("finished", 2)
    assert resumed["metrics"]["first_step"] == descent.CHECKPOINT_STEP + 1
    assert repeated["reused"]
    (stored,) = Home.open(gcs("home")).trials()
    assert list(stored.curves()["loss"].steps) == list(range(descent.STEPS))
    assert stored.artifacts.names() == ["answer.txt"]
    written = stored.folder.read(stored.kept_files()["steps.txt"].path)
    assert list(map(int, written.split())) == list(range(descent.STEPS))
