"""Studies sent through the jobs API to nodes that share no disk, with the home in S3 and an MLflow server."""

import itertools
import json
import re

import pytest
import requests

from cluster.testbed import descent
from cluster.testbed.hub import MODEL
from cluster.testbed.laptop import START, Laptop
from cluster.testbed.nodes import HEAD_IP, RayCluster
from cluster.testbed.processes import wait_until
from cluster.testbed.servers import BUCKET

pytestmark = pytest.mark.slow

HOME = f"s3://{BUCKET}/home"
SAVE_TINY_MODEL = """
import sys
from heliostat_algorithms.skipgpt.base_model import Base
Base(name="builtin:tiny").load().save_pretrained(sys.argv[1])
Base(name="builtin:tiny").tokenizer().save_pretrained(sys.argv[1])
"""


class Cloud:
    """A head that runs no trial, and two spot workers with one logical GPU each."""

    def __init__(self, ray, s3, mlflow_server, hub):
        self.ray, self.s3, self.hub = ray, s3, hub
        self._settings = {"HELIOSTAT_HOME": HOME} | s3.environment | mlflow_server.environment
        self._names = (f"worker-{number}" for number in itertools.count(1))
        self.workers = []
        ray.start_head(self._environment("head"))
        self._add_worker()
        self._add_worker()

    def _environment(self, name):
        return self._settings | self.hub.environment(name) | {"NODE_NAME": name}

    def _add_worker(self):
        self.workers.append(name := next(self._names))
        self.ray.start_worker(name, self._environment(name), "--num-cpus=1", "--num-gpus=1")

    def preempt(self):
        """The oldest worker dies without notice, and a new one with an empty disk joins."""
        self.ray.nodes[self.workers.pop(0)].kill()
        self._add_worker()

    def holding_at(self, gate):
        return {path.rpartition("/")[2] for path in self.s3.files(gate)}

    def open(self, gate):
        self.s3.filesystem.open_output_stream(f"{BUCKET}/{gate}/open").close()

    def read(self, path):
        return json.loads(self.s3.filesystem.open_input_stream(path).read())


@pytest.fixture(scope="module")
def cloud(scratch, s3, mlflow_server, hub):
    with RayCluster(scratch("ray")) as ray:
        yield Cloud(ray, s3, mlflow_server, hub)


@pytest.fixture(scope="module")
def laptop(scratch, cloud):
    return Laptop(scratch("laptop"), cloud.ray.environment)


@pytest.fixture(scope="module")
def gated_model(laptop, hub):
    folder = laptop.folder / "model"
    laptop.run("python", "-c", SAVE_TINY_MODEL, folder)
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    return MODEL


@pytest.fixture(scope="module")
def sweep(cloud, laptop, gated_model):
    def lose_a_node(submission):
        submission.wait_until(lambda: cloud.holding_at("sweep") == set(cloud.workers), "a trial on each node")
        cloud.preempt()
        cloud.open("sweep")

    values = ["lr=0.05,0.1,0.2", f"model={gated_model}", f"gate=s3://{BUCKET}/sweep"]
    return laptop.submit("descent.py", *values, "--seeds=2", meanwhile=lose_a_node)


@pytest.fixture(scope="module")
def skipgpt(cloud, laptop, gated_model):
    def checkpoints():
        return {path for path in cloud.s3.files("home/trials") if re.search(r"checkpoints/\d+\.json", path)}

    def lose_a_node(submission):
        submission.wait_until(lambda: checkpoints() - earlier, "a first checkpoint", timeout_s=300)
        cloud.preempt()

    earlier = checkpoints()
    values = [f"model={gated_model}", "steps=40", "validate_every=4", "deepspeed.zero_stage=2"]
    size = ["--workers=2", "--cpus=1", "--gpus=0"]  # a node for each rank; torch cannot use a logical GPU
    return laptop.submit("skipgpt", "--preset=smoke", *values, *size, meanwhile=lose_a_node)


def losses(lr, seed):
    return [((START + seed) * (1 - 2 * lr) ** (step + 1)) ** 2 for step in range(descent.STEPS)]


def trial_folder(trial):
    return f"home/trials/{trial['id'].replace('-', '/')}"


def test_no_node_sees_the_laptops_files_or_another_nodes(cloud, laptop):
    program = f"""
import os, pathlib, ray
ray.init()
def visit(name):
    pathlib.Path.home().joinpath(name).touch()
    return len(list(pathlib.Path.home().glob("visited-*"))), os.path.exists({str(laptop.project)!r})
task = ray.remote(num_cpus=0)(visit)
nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
print([ray.get(task.options(label_selector={{"ray.io/node-id": n}}).remote("visited-" + n)) for n in nodes])
"""
    (cloud.ray.disk("head") / "visit.py").write_text(program)
    assert str([(1, False)] * 3) in laptop.run("ray", "job", "submit", "--", "python", "/tmp/visit.py").stdout


def test_ray_refuses_a_request_without_the_token(cloud, laptop):
    assert requests.get(f"{cloud.ray.url}/api/jobs/").status_code == 401
    mistyped = {"RAY_AUTH_TOKEN": "mistyped"}
    submission = laptop.run("heliostat", "submit", "descent.py", env=mistyped, check=False)
    assert submission.returncode == 2
    assert "token" in submission.stdout
    direct = laptop.run("ray", "status", f"--address={HEAD_IP}:{cloud.ray.gcs_port}", env=mistyped, check=False)
    assert direct.returncode != 0
    assert "AuthenticationError" in direct.stdout


def test_a_sweep_outlives_a_node(sweep):
    assert sweep["status"] == "finished"
    assert sweep["best"]["config"]["lr"] == 0.2
    for trial in sweep["trials"]:
        assert trial["metrics"]["loss"] == pytest.approx(losses(trial["config"]["lr"], trial["seed"])[-1])
        assert trial["metrics"]["gpu"] == 0
    restarts = sorted((trial["attempts"], trial["metrics"]["first_step"]) for trial in sweep["trials"])
    assert restarts == [(1, 0)] * 5 + [(2, descent.CHECKPOINT_STEP + 1)]


def test_mlflow_has_one_whole_run_for_each_trial(sweep, mlflow_server):
    parent = mlflow_server.get("runs/get", run_id=sweep["run_id"])["run"]["info"]
    search = {
        "experiment_ids": [parent["experiment_id"]],
        "filter": f"tags.mlflow.parentRunId = '{sweep['run_id']}'",
    }
    runs = mlflow_server.post("runs/search", **search)["runs"]
    assert parent["status"] == "FINISHED"
    assert sorted((run["info"]["run_id"], run["info"]["status"]) for run in runs) == sorted(
        (trial["run_id"], "FINISHED") for trial in sweep["trials"]
    )
    for trial in sweep["trials"]:
        expected = losses(trial["config"]["lr"], trial["seed"])
        assert mlflow_server.curve(trial["run_id"], "loss") == list(enumerate(map(pytest.approx, expected)))
        assert float(mlflow_server.artifact(trial["run_id"], "answer.txt")) ** 2 == pytest.approx(expected[-1])


def test_a_report_needs_only_the_bucket(sweep, laptop, s3):
    bucket = s3.environment | {"HELIOSTAT_HOME": HOME}
    laptop.run("heliostat", "report", sweep["study"], "-o", "report.html", "--csv", "ranking.csv", env=bucket)
    _, *rows = (laptop.project / "ranking.csv").read_text().splitlines()
    assert [re.search(r"\b0\.(05|1|2)\b", row)[0] for row in rows] == ["0.2", "0.1", "0.05"]
    assert sweep["study"] in (laptop.project / "report.html").read_text()


def test_a_stopped_study_resumes_from_the_bucket_alone(cloud, laptop):
    submitted = laptop.run(
        "heliostat", "submit", "descent.py", f"gate=s3://{BUCKET}/stop", "--name=stopped", "--no-wait"
    )
    wait_until(lambda: cloud.holding_at("stop"), "the trial to pass its checkpoint")
    laptop.run("ray", "job", "stop", re.search(r"raysubmit_\w+", submitted.stdout)[0])
    cloud.open("stop")

    # No source and no input is uploaded this time.
    laptop.run("ray", "job", "submit", "--", "heliostat", "resume", "stopped", "--json", "/tmp/resumed.json")

    (trial,) = json.loads((cloud.ray.disk("head") / "resumed.json").read_text())["trials"]
    assert (trial["status"], trial["attempts"]) == ("finished", 2)
    assert trial["metrics"]["first_step"] == descent.CHECKPOINT_STEP + 1
    assert trial["metrics"]["loss"] == pytest.approx(losses(0.1, 0)[-1])


def test_skipgpt_resumes_on_two_nodes_from_shards_in_the_bucket(skipgpt, cloud, mlflow_server):
    (trial,) = skipgpt["trials"]
    assert (trial["status"], trial["attempts"]) == ("finished", 2)
    resumed_from = cloud.read(f"{BUCKET}/{trial_folder(trial)}/attempts/2/start.json")["parent"]
    assert resumed_from["workers"] == 2
    assert set(re.findall(r"zero_pp_rank_(\d)", " ".join(resumed_from["files"]))) == {"0", "1"}

    run = mlflow_server.get("runs/get", run_id=trial["run_id"])["run"]
    curve = mlflow_server.curve(trial["run_id"], "validation/perplexity")
    assert run["info"]["status"] == "FINISHED"
    # MLflow had the steps that were lost with the node, and this tag would say if their repeat differed.
    assert "heliostat.changed_by_restart" not in {tag["key"] for tag in run["data"]["tags"]}
    assert len({step for step, _ in curve}) == len(curve) >= 10
    assert curve[-1][1] == trial["metrics"]["validation/perplexity"]
    assert mlflow_server.artifact(trial["run_id"], "skip_map.png").startswith(b"\x89PNG")


def test_a_gated_model_is_downloaded_once_on_each_worker(sweep, skipgpt, cloud, hub):
    weights = {node: count for (node, name), count in hub.downloads.items() if name == "model.safetensors"}
    assert weights == dict.fromkeys(set(cloud.ray.nodes) - {"head"}, 1)


def test_a_worker_without_access_to_the_model_stops_the_launch(cloud, laptop, hub, gated_model, monkeypatch):
    monkeypatch.setattr(hub, "revoked", {cloud.workers[-1]})
    stored = cloud.s3.files("home/trials")
    result = laptop.run("heliostat", "submit", "descent.py", f"model={gated_model}@{'d' * 40}", check=False)
    assert result.returncode == 2, result.stdout
    assert "HF_TOKEN" in result.stdout
    assert cloud.s3.files("home/trials") == stored


def test_a_home_that_only_the_head_has_is_refused_before_training(cloud, laptop):
    command = [
        "env",
        "HELIOSTAT_HOME=/tmp/on-the-head",
        "heliostat",
        "run",
        "descent.py",
        "start=builtin:none",
    ]
    result = laptop.run("ray", "job", "submit", "--working-dir=.", "--", *command, check=False)
    assert "The workers cannot see the home /tmp/on-the-head" in result.stdout
    assert "exit code 2" in result.stdout
    assert not (cloud.ray.disk("head") / "on-the-head/trials").exists()


def test_ray_displays_no_credential(sweep, skipgpt, cloud, s3, mlflow_server, hub):
    pages = [
        "/api/jobs/",
        *(f"/api/v0/{kind}?detail=1&limit=5000" for kind in ("actors", "tasks", "workers")),
    ]
    displayed = "".join(json.dumps(cloud.ray.get(page)) for page in pages)
    logs = [path for node in cloud.ray.nodes for path in cloud.ray.disk(node).glob("ray/session_2*/logs/*.*")]
    displayed += "".join(path.read_text(errors="replace") for path in logs if path.is_file())

    assert "PYTHONPATH" in displayed  # so a runtime_env's variables do show
    credentials = [s3.secret_key, mlflow_server.password, *hub.holders]
    assert [credential for credential in credentials if credential in displayed] == []


def test_doctor_checks_every_node_through_the_jobs_api(cloud, laptop, mlflow_server):
    result = laptop.run("heliostat", "doctor", check=False)
    lines = dict(re.findall(r"^(\w+ +\w+) +(.*)", re.sub(" +", " ", result.stdout), re.MULTILINE))
    assert lines["ok storage"] == f"{HOME} can be read and written from 3 nodes."
    assert lines["ok mlflow"] == f"{mlflow_server.url} answers."
    assert "3 nodes" in lines["ok versions"]
    assert not [path for path in cloud.s3.files("home") if ".doctor" in path]
    # The GPUs are only logical, and it must say so of both workers.
    assert re.findall(r"127\.0\.0\.\d+", lines["FAIL gpus"]) == [cloud.ray.ips[name] for name in cloud.workers]
    assert result.returncode == 1


def test_doctor_names_the_nodes_that_cannot_see_the_home(cloud, laptop):
    command = ["env", "HELIOSTAT_HOME=/tmp/doctors-home", "heliostat", "doctor"]
    output = laptop.run("ray", "job", "submit", "--", *command, check=False).stdout
    problem, fix = re.search(r"FAIL +storage +(.*)\n +Fix: (.*)", output).groups()
    assert re.findall(r"127\.0\.0\.\d+", problem) == [cloud.ray.ips[name] for name in cloud.workers]
    assert "HELIOSTAT_HOME to a bucket" in fix
