"""A model that cannot be downloaded gives one clear line, through the real client."""

import os
import subprocess
import sys

import pytest

from cluster.testbed.hub import MODEL, Handler, serve_hub
from support.written import write_job


class BrokenTransfers(Handler):
    """Sends weights that cannot be decoded."""

    def do_GET(self):
        if not self.path.endswith(".safetensors"):
            return super().do_GET()
        return self.send(200, b"half", {"ETag": '"0"', "Content-Encoding": "gzip"})


@pytest.fixture(params=["gated", "broken"])
def failing_hub(request, tmp_path):
    with serve_hub() as hub:
        hub.files = {"config.json": b"{}", "model.safetensors": b"the weights"}
        if request.param == "gated":
            hub.revoked.add("me")
        else:
            hub.RequestHandlerClass = BrokenTransfers
        settings = {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        yield os.environ | hub.environment("me") | settings


def output_of(environment, *arguments):
    ended = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in ended.stdout + ended.stderr
    assert f"Cannot download {MODEL}" in ended.stdout + ended.stderr
    return ended


def test_ahead_of_a_run(failing_hub):
    ended = output_of(failing_hub, "-m", "heliostat.hub", MODEL)
    assert (ended.returncode, len(ended.stderr.splitlines())) == (1, 1)


@pytest.mark.slow
def test_in_a_launch(failing_hub, home, project):
    script = write_job(project, "trial.log(0, {'loss': 1})", fields=f"model: heliostat.Model = {MODEL!r}")
    assert output_of(failing_hub | {"HELIOSTAT_HOME": str(home)}, script, "--debug").returncode == 2
