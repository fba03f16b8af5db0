"""A real S3 server, an emulator of GCS, and MLflow on a real PostgreSQL as cluster/mlflow starts it."""

import contextlib
import json
import secrets
import subprocess
from dataclasses import dataclass

import pytest
import requests
from pyarrow import fs

from cluster.testbed import CLUSTER
from cluster.testbed.processes import OWN_MACHINE, Daemon, free_port, on_own_disk, require, require_namespaces, run

BUCKET = "experiments"


@dataclass(frozen=True)
class S3:
    url: str
    access_key: str
    secret_key: str

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    @property
    def filesystem(self):
        return fs.S3FileSystem(
            endpoint_override=self.url,
            access_key=self.access_key,
            secret_key=self.secret_key,
            region="us-east-1",
            allow_bucket_creation=True,
        )

    def files(self, prefix):
        found = self.filesystem.get_file_info(
            fs.FileSelector(f"{BUCKET}/{prefix}", recursive=True, allow_not_found=True)
        )
        return [info.path for info in found if info.is_file]


@contextlib.contextmanager
def serve_s3(folder):
    require("weed")
    require_namespaces()
    port = free_port()
    s3 = S3(f"http://127.0.0.1:{port}", secrets.token_hex(8), secrets.token_hex(16))
    command = [
        *["weed", "server", "-dir=.", "-ip=127.0.0.1", "-s3", f"-s3.port={port}"],
        *[f"-{part}.port={free_port()}" for part in ("master", "volume", "filer")],
        *[f"-{part}.port.grpc={free_port()}" for part in ("master", "volume", "filer", "s3")],
        *["-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=64"],
    ]
    # It keeps sockets in /tmp that are named by port, which a run in another network namespace would take over.
    with Daemon(on_own_disk(folder, command), folder / "weed.log", env=s3.environment) as daemon:

        def stores_a_file():
            requests.get(s3.url, timeout=10)  # fails at once, where pyarrow would retry
            s3.filesystem.create_dir(BUCKET)
            with s3.filesystem.open_output_stream(f"{BUCKET}/ready") as stream:
                return stream.write(b"ready")

        daemon.wait_until(stores_a_file, "S3 to store a file")
        yield s3


@contextlib.contextmanager
def serve_gcs(folder):
    """Yields the port of an emulator."""
    pytest.importorskip("gcp_storage_emulator", reason="it comes with the extra `dev`")
    port = free_port()
    command = ["gcp-storage-emulator", "start", "--host=127.0.0.1", f"--port={port}", "--in-memory"]
    with Daemon([*command, f"--default-bucket={BUCKET}"], folder / "gcs.log") as emulator:
        bucket = f"http://127.0.0.1:{port}/storage/v1/b/{BUCKET}"
        emulator.wait_until(lambda: requests.get(bucket, timeout=10).ok, "the bucket")
        yield port


def gcs_uri(port, name):
    return f"gs://anonymous@{BUCKET}/{name}?endpoint_override=127.0.0.1:{port}&scheme=http"


@contextlib.contextmanager
def serve_postgres(folder, user, password):
    """Yields the port. Like the official image, it makes a database named after the user."""
    require("initdb", "postgres")
    require_namespaces()
    psycopg2 = pytest.importorskip("psycopg2", reason="MLflow's server needs the extra `server`")
    not_root = ["unshare", "--map-user=1000", "--map-group=1000"]  # PostgreSQL refuses root
    data, port = folder / "postgres", free_port()
    (folder / "password").write_text(password)
    login = [f"--username={user}", f"--pwfile={folder / 'password'}", "--auth=scram-sha-256"]
    run(*not_root, "initdb", "--no-sync", *login, data)
    command = [*OWN_MACHINE, *not_root, "postgres", "-D", data, "-F", "-h127.0.0.1", f"-p{port}", "-k", ""]
    command += ["-c", "dynamic_shared_memory_type=mmap"]  # a killed server would leave its segments in /dev/shm
    with Daemon(command, folder / "postgres.log") as daemon:
        daemon.wait_for_output("ready to accept connections")
        connection = psycopg2.connect(f"postgresql://{user}:{password}@127.0.0.1:{port}/postgres")
        with contextlib.closing(connection):
            connection.autocommit = True
            connection.cursor().execute(f"CREATE DATABASE {user}")
        yield port


def compose(environment, check=True):
    """Compose's own reading of the shipped file, which needs no Docker engine."""
    require("docker-compose")
    command = ["docker-compose", "--file", CLUSTER / "mlflow/compose.yaml", "config", "--format", "json"]
    return run(*command, env=environment, check=check, stderr=subprocess.PIPE)


def compose_settings():
    names = ("POSTGRES_PASSWORD", "MLFLOW_AUTH_ADMIN_PASSWORD", "MLFLOW_FLASK_SERVER_SECRET_KEY")
    destination = {"MLFLOW_ARTIFACTS_DESTINATION": f"s3://{BUCKET}/mlflow"}
    return {name: secrets.token_hex(16) for name in names} | destination


@dataclass(frozen=True)
class Mlflow:
    url: str
    password: str
    database_uri: str

    @property
    def environment(self):
        return {
            "MLFLOW_TRACKING_URI": self.url,
            "MLFLOW_TRACKING_USERNAME": "admin",
            "MLFLOW_TRACKING_PASSWORD": self.password,
        }

    def _request(self, method, path, **options):
        response = requests.request(method, self.url + path, auth=("admin", self.password), **options)
        assert response.ok, response.text
        return response

    def get(self, endpoint, **query):
        return self._request("GET", f"/api/2.0/mlflow/{endpoint}", params=query).json()

    def post(self, endpoint, **body):
        return self._request("POST", f"/api/2.0/mlflow/{endpoint}", json=body).json()

    def curve(self, run_id, metric):
        points = self.get("metrics/get-history", run_id=run_id, metric_key=metric, max_results=10_000)
        return sorted((point["step"], point["value"]) for point in points["metrics"])

    def artifact(self, run_id, path):
        return self._request("GET", "/get-artifact", params={"run_id": run_id, "path": path}).content


@contextlib.contextmanager
def serve_mlflow(folder, s3):
    """Run the container's entry point with the environment that Compose would give it, but for the ports."""
    for module in ("boto3", "flask_wtf"):
        pytest.importorskip(module, reason="MLflow's server needs the extra `server`")
    services = json.loads(compose(compose_settings() | s3.environment).stdout)["services"]
    database, environment = services["postgres"]["environment"], services["mlflow"]["environment"]
    user, password = database["POSTGRES_USER"], database["POSTGRES_PASSWORD"]
    with serve_postgres(folder, user, password) as database_port:
        port = free_port()
        hosts = environment["MLFLOW_SERVER_ALLOWED_HOSTS"].replace(":5000", f":{port}")
        environment |= {"PGHOST": "127.0.0.1", "PGPORT": str(database_port)}
        environment |= {"MLFLOW_SERVER_ALLOWED_HOSTS": hosts, "HOME": str(folder)}
        command = [CLUSTER / "mlflow/serve.sh", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
        with Daemon(command, folder / "mlflow.log", env=environment) as daemon:
            url = f"http://127.0.0.1:{port}"
            daemon.wait_until(lambda: requests.get(f"{url}/health", timeout=10).ok, "MLflow to answer")
            database_uri = f"postgresql://{user}:{password}@127.0.0.1:{database_port}/{user}"
            yield Mlflow(url, environment["MLFLOW_AUTH_ADMIN_PASSWORD"], database_uri)
