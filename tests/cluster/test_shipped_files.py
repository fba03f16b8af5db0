"""Rules that hold for everything in cluster/."""

import collections
import re
import tomllib

import pytest

from cluster.testbed import CLUSTER, REPOSITORY
from cluster.testbed.processes import require, run

FILES = sorted(path for path in CLUSTER.rglob("*") if path.is_file())
PINS = dict(re.findall(r"^(\S+)==(\S+)$", (REPOSITORY / "constraints.txt").read_text(), re.MULTILINE))


def test_every_ray_version_is_the_pinned_one():
    mention = re.compile(r"\bray(?:Version)?(?:\[\S*\])?[ :=\"'-]+(\d+\.\d+[.\d]*)", re.IGNORECASE)
    assert {version for path in FILES for version in mention.findall(path.read_text())} == {PINS["ray"]}


@pytest.mark.parametrize("folder", ["image", "mlflow"])
def test_an_image_installs_only_pinned_packages_from_files_in_its_context(folder):
    dockerfile = (CLUSTER / folder / "Dockerfile").read_text()
    context = re.findall(r"^!(\S+)", (CLUSTER / folder / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]

    (arguments,) = re.findall(r"pip install (.*)", dockerfile)
    requirements = re.fullmatch(r"--no-cache-dir --constraint \S+/constraints.txt (.*?)[ \\]*", arguments)[1]
    if extra := re.fullmatch(r'"/source\[([\w,]+)\]"', requirements):
        of_extras = (each for name in extra[1].split(",") for each in project["optional-dependencies"][name])
        requirements = " ".join([*project["dependencies"], *of_extras])
    names = {re.match(r'"?([\w.-]+)', word)[1] for word in requirements.split()}
    assert {name.lower().replace("-", "_") for name in names} <= {name.lower().replace("-", "_") for name in PINS}

    copied = [source for line in re.findall(r"^COPY (.*) \S+$", dockerfile, re.M) for source in line.split()]
    assert "constraints.txt" in context
    assert all(source.startswith(tuple(context)) for source in copied)
    assert all((REPOSITORY / path).exists() for path in copied + context)


@pytest.mark.parametrize("target", ["aws", "gcp", "kuberay", "mlflow"])
def test_each_setting_is_filled_in_once(target):
    text = "".join(path.read_text() for path in FILES if path.is_relative_to(CLUSTER / target))
    assert set(collections.Counter(re.findall(r"FILL_IN_\w+", text)).values()) == {1}


def literal_credentials(text):
    """Assignments of anything but a variable, a command's output or a YAML alias to a secret's name."""
    name = r"[A-Za-z_]*(?:PASSWORD|password|TOKEN|SECRET|_KEY)[A-Z_]*"
    value = r"""["']?(?![$*]|&\S+ \$)[^\s"'?]"""
    return re.findall(rf"\b{name}(?:=|: +| = |\n +value: ){value}.*|://\w+:\w+@", text)


@pytest.mark.parametrize(
    "text",
    [
        "POSTGRES_PASSWORD: mlflow",
        "POSTGRES_PASSWORD: &anchor mlflow",
        "--env HF_TOKEN=hf_abc",
        "admin_password = password1234",
        "- name: AWS_SECRET_ACCESS_KEY\n  value: abc",
        "postgresql://mlflow:mlflow@postgres",
    ],
)
def test_the_credential_scan_finds(text):
    assert literal_credentials(text)


def test_no_file_holds_a_credential():
    assert {path: found for path in FILES if (found := literal_credentials(path.read_text()))} == {}


@pytest.mark.parametrize(
    "script",
    ["cluster/slurm/heliostat.sbatch", "cluster/mlflow/serve.sh", ".ci/install-servers", ".ci/run", ".ci/uv-pip"],
)
def test_shellcheck_passes(script):
    require("shellcheck")
    assert run("shellcheck", REPOSITORY / script).stdout == ""
