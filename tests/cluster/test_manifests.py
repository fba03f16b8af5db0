"""The Kubernetes and Compose files, as kustomize and Compose render them."""

import functools
import gzip
import json
from pathlib import Path

import jsonschema
import pytest
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ruamel.yaml import YAML

from cluster.testbed import CLUSTER
from cluster.testbed.processes import require, run
from cluster.testbed.schemas import closed
from cluster.testbed.servers import compose, compose_settings
from support.outside_data import outside

FOLDERS = ["kuberay/cluster", "kuberay/job", "mlflow"]
KUBERNETES_VERSION = "1.34"


@functools.cache
def _build(folder):
    return run("kustomize", "build", CLUSTER / folder).stdout


def render(folder, kind=None):
    require("kustomize")
    return [item for item in YAML(typ="safe").load_all(_build(folder)) if kind in (None, item["kind"])]


def kuberay_validator(kind):
    path = Path(outside(f"kuberay/{kind.lower()}-v1.schema.json.gz"))
    return jsonschema.Draft4Validator(closed(json.loads(gzip.decompress(path.read_bytes()))))


@pytest.mark.parametrize(("folder", "kind"), [("kuberay/cluster", "RayCluster"), ("kuberay/job", "RayJob")])
def test_kuberay_accepts_the_manifest_and_would_refuse_a_misspelling(folder, kind):
    (manifest,) = render(folder, kind)
    validator = kuberay_validator(kind)
    validator.validate(manifest)

    spec = manifest["spec"].get("rayClusterSpec", manifest["spec"])
    spec["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]["envFromm"] = []
    assert not validator.is_valid(manifest)


@pytest.mark.parametrize("folder", FOLDERS)
def test_kubernetes_accepts_the_other_resources(folder):
    kubernetes = pytest.importorskip("kubernetes_validate", reason="it comes with the extra `dev`")
    resources = [item for item in render(folder) if not item["apiVersion"].startswith("ray.io/")]
    for resource in resources:
        kubernetes.validate(resource, KUBERNETES_VERSION, strict=True)
    with pytest.raises(kubernetes.ValidationError):
        kubernetes.validate(resources[0] | {"sepc": {}}, KUBERNETES_VERSION, strict=True)


def test_rays_autoscaler_reads_a_bare_head_and_gpu_workers_from_zero():
    (manifest,) = render("kuberay/cluster", "RayCluster")
    manifest["metadata"]["namespace"] = "default"
    config = _derive_autoscaling_config_from_ray_cr(manifest)
    head, gpu = (config["available_node_types"][name] for name in (config["head_node_type"], "gpu"))
    assert head["resources"]["CPU"] == 0
    assert gpu["resources"]["GPU"] == 1
    assert gpu["min_workers"] == 0 < gpu["max_workers"]
    assert 0 < config["idle_timeout_minutes"] <= 15


def test_the_ray_cluster_demands_a_token_and_takes_credentials_from_a_secret():
    (manifest,) = render("kuberay/cluster", "RayCluster")
    spec = manifest["spec"]
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    for group in [spec["headGroupSpec"], *spec["workerGroupSpecs"]]:
        (container,) = group["template"]["spec"]["containers"]
        assert container["image"] == "FILL_IN_IMAGE"
        assert {"secretRef": {"name": "heliostat"}} in container["envFrom"]


def test_the_ray_job_has_the_same_cluster_and_gives_it_back():
    (job,) = render("kuberay/job", "RayJob")
    (standing,) = render("kuberay/cluster", "RayCluster")
    assert job["spec"]["rayClusterSpec"] == standing["spec"]
    assert job["spec"]["shutdownAfterJobFinishes"] is True
    assert "runtimeEnvYAML" not in job["spec"]
    assert render("kuberay/job", "RayCluster") == []


def test_mlflow_on_kubernetes_is_internal_and_allows_the_name_that_ray_calls_it_by():
    (deployment,) = render("mlflow", "Deployment")
    (settings,) = render("kuberay/cluster", "ConfigMap")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    environment = {variable["name"]: variable.get("value") for variable in container["env"]}
    services = {service["metadata"]["name"]: service["spec"] for service in render("mlflow", "Service")}

    host = settings["data"]["MLFLOW_TRACKING_URI"].removeprefix("http://")
    assert host == f"mlflow:{services['mlflow']['ports'][0]['port']}"
    assert host in environment["MLFLOW_SERVER_ALLOWED_HOSTS"].split(",")
    assert environment["PGHOST"] in services
    assert {service["type"] for service in services.values()} == {"ClusterIP"}


@pytest.mark.parametrize("address", [None, "10.0.0.5"])
def test_compose_publishes_only_mlflow_and_only_on_the_address_given(address):
    settings = compose_settings() | ({"MLFLOW_ADDRESS": address} if address else {})
    services = json.loads(compose(settings).stdout)["services"]
    (port,) = services["mlflow"]["ports"]
    allowed_hosts = services["mlflow"]["environment"]["MLFLOW_SERVER_ALLOWED_HOSTS"].split(",")
    assert port["host_ip"] == (address or "127.0.0.1")
    assert f"{port['host_ip']}:{port['published']}" in allowed_hosts
    assert "ports" not in services["postgres"]


@pytest.mark.parametrize("missing", compose_settings())
def test_compose_has_no_default_for(missing):
    result = compose({name: value for name, value in compose_settings().items() if name != missing}, check=False)
    assert result.returncode != 0
    assert missing in result.stderr
