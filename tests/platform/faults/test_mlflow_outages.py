"""A real MLflow server behind a proxy that fails on demand."""

import http.client
import os
import shutil
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from heliostat import load_study
from heliostat.storage.home import Home
from support.commands import free_port, heliostat, is_listening, results, started, wait_until
from support.tracked import assert_mirrored

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("home", "project", "cluster")]


@pytest.fixture(scope="module")
def server(tmp_path_factory, empty_mlflow):
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    shutil.copy(empty_mlflow, folder)
    command = ["mlflow", "server", "--port", str(port), "--workers", "1"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        wait_until(lambda: is_listening(port))
        yield port
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Proxy(BaseHTTPRequestHandler):
    def relay(self):
        body, fault = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server.fault(self.path)
        status, content = fault, b"refused"
        if fault == "hang":
            self.server.mended.wait()
        if fault in ("hang", "drop"):
            return
        if fault in (None, 500):  # a 500 may come after the write, which is the hard case
            upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            status, content = fault or response.status, content if fault else response.read()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = relay

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(server, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.upstream, proxy.fault, proxy.mended = server, lambda path: None, threading.Event()
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{proxy.server_port}")
        yield proxy
        proxy.mended.set()
        proxy.shutdown()


@pytest.fixture
def client(server):
    from mlflow import MlflowClient

    return MlflowClient(f"http://127.0.0.1:{server}")


def assert_one_warning_then_delivered(outcome, proxy, client):
    assert outcome["status"] == "finished"
    assert outcome["output"].count("not taking updates") == 1
    proxy.fault = lambda path: None
    heliostat("sync")
    assert_mirrored(client, outcome["study"])


def test_down_at_launch(proxy, client):
    nowhere = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{free_port()}"}
    outcome = results("run", "walk.py", "lr=0.1,0.2", env=nowhere)
    assert "not taking updates" in heliostat("sync", env=nowhere, status=1).stdout
    assert_one_warning_then_delivered(outcome, proxy, client)


@pytest.mark.parametrize(("status", "call"), [(403, "/"), (429, "log-batch"), (500, "runs/create")])
def test_error_answers(proxy, client, status, call):
    proxy.fault = lambda path: status if call in path else None
    assert_one_warning_then_delivered(results("run", "walk.py", f"lr=0.1,0.{status}"), proxy, client)


@pytest.mark.parametrize("fault", [500, "hang"])
def test_going_down_midway_does_not_hold_up_training(proxy, client, control, fault):
    def study():
        return load_study(Home.open().studies()[0].id)

    control.order("hold", 11)
    with started("run", "walk.py", control, "--seeds", 3) as launch:
        launch.wait_until(lambda: control.held(2))
        launch.wait_until(lambda: (run_id := study().trials[0].run_id) and client.get_metric_history(run_id, "loss"))
        proxy.fault = lambda path: fault if "log-batch" in path else None
        control.release()
        wait_until(lambda: study().status == "finished")
        proxy.fault = lambda path: "drop"
        proxy.mended.set()
        assert_one_warning_then_delivered(launch.results(), proxy, client)
