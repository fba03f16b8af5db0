"""Large artifacts, through MLflow's own client and a server that takes its time over them."""

import os
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mlflow.exceptions import MlflowException

from heliostat.storage.home import Home
from heliostat.tracking import transfers
from heliostat.tracking.server import connect

WEIGHTS = bytes(20 << 20)
SILENCE_S = 1.3


class SlowStore(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.server.files[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(SILENCE_S)
        self.send(b"{}")

    def do_GET(self):
        if self.path in self.server.files:
            time.sleep(SILENCE_S)
        self.send(self.server.files.get(self.path, b"{}"))

    def send(self, body):
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def store():
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowStore) as server:
        server.files = {}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/api/2.0/mlflow-artifacts/artifacts"
        server.shutdown()


@pytest.mark.slow
def test_a_large_file_outlasts_the_timeout_of_other_requests(store, home, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    client = connect(Home.open())
    run_id = client.create_run(client.create_experiment("large", store)).info.run_id
    (folder := tmp_path / "model").mkdir()
    (folder / "weights").write_bytes(WEIGHTS)
    with pytest.raises(MlflowException, match="timed out"):
        client.log_artifacts(run_id, str(folder))

    transfers.upload(client, client.get_run(run_id).info.artifact_uri, folder, None)
    assert transfers.download(client, run_id, "weights", tmp_path).read_bytes() == WEIGHTS
    assert os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] == "1"
