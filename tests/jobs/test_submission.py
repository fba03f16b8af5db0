"""The ways that a shipped job reaches a cluster: `ray job submit`, `heliostat submit`, a wheel and a git URL."""

import json
import re
import shutil
import site
import sys
import venv

import psutil
import pytest

from heliostat import load_study
from support.commands import CHECKOUT, free_port, heliostat, results, run


@pytest.fixture
def copy(tmp_path):
    """What a user's clone would hold."""
    folder = tmp_path / "clone"
    for name in ("platform", "algorithms", "jobs"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder)
    return folder


def submitted(head, *arguments, cwd):
    """With no address given: Ray finds the head that `heliostat up` started."""
    output = run("ray", "job", "submit", *arguments, env=head.variables, cwd=cwd).stdout
    assert not re.search(r"pid=\d+|\[deepspeed\]|TrainController", output)
    return load_study(re.search(r"Study (\S+):", output)[1], head.home), output


@pytest.mark.slow
def test_ray_job_submit_runs_the_job_where_the_head_was_started(head, tmp_path):
    study, output = submitted(head, "--", "jobs/skipgpt.py", "--preset", "smoke", cwd=tmp_path)
    assert study.status == "finished"
    assert "ShortGPT" in output


@pytest.mark.slow
@pytest.mark.warm_attempts
def test_ray_job_submit_with_a_working_dir_runs_the_uploaded_code(head, copy):
    with (copy / "algorithms/heliostat_algorithms/skipgpt/config.py").open("a") as method:
        method.write("\nprint('the uploaded method')\n")
    with (copy / "platform/heliostat/trial/running/handle.py").open("a") as platform:
        platform.write(
            "\nprint('the uploaded platform')\nTrial.summarize = lambda self, rows: self.log(0, {'uploaded': 1})\n"
        )
    arguments = ["--working-dir", ".", "--", "jobs/skipgpt.py", "--preset", "smoke", "sparsity=0.2,0.4"]
    study, output = submitted(head, *arguments, cwd=copy)
    assert "the uploaded method" in output and "the uploaded platform" in output
    assert study.values("uploaded").tolist() == [1, 1]
    for trial in study.trials:
        log = head.home / "trials" / trial.id.replace("-", "/") / "attempts/1/output.log"
        assert "the uploaded method" in log.read_text()


READER = """
from pathlib import Path
import heliostat

class Config(heliostat.Config):
    data: heliostat.Data
    note: str = ""
    api_key: str = ""

@heliostat.job(objective="length")
def reader(config: Config, trial):
    trial.log(0, {"length": len(Path(config.data).read_text())})
    assert config.note == "f(x) * $HOME"
"""


@pytest.mark.slow
def test_heliostat_submit_sends_source_inputs_and_odd_arguments(head, tmp_path):
    (tmp_path / "reader.py").write_text(READER)
    (tmp_path / "a.txt").write_text("abc")
    (tmp_path / "b.txt").write_text("abcde")
    command = ["submit", "reader.py", "--address", head.jobs_api, "data=a.txt,b.txt"]
    outcome = results(*command, "note=f(x) * $HOME", cwd=tmp_path)
    assert [(each["status"], each["metrics"]["length"]) for each in outcome["trials"]] == [
        ("finished", 3),
        ("finished", 5),
    ]
    assert "never fits" in heliostat(*command, "--gpus", 9, cwd=tmp_path, status=2).stdout
    assert "api_key=env:VARIABLE" in heliostat(*command, "api_key=hidden", cwd=tmp_path, status=2).stdout


@pytest.mark.slow
def test_down_stops_its_own_head_and_no_other(head, tmp_path_factory):
    own = {"RAY_TMPDIR": head.variables["RAY_TMPDIR"] + "2"}
    before = set(psutil.pids())
    heliostat("up", "--cpus", 1, "--port", free_port(), env=own)
    started = [
        each for each in psutil.process_iter(["cmdline"]) if own["RAY_TMPDIR"] in " ".join(each.info["cmdline"] or [])
    ]
    assert started and not before & {each.pid for each in started}
    assert {each.laddr.ip for process in started for each in process.net_connections() if each.status == "LISTEN"} <= {
        "127.0.0.1",
        "::ffff:127.0.0.1",
        "::1",
    }
    heliostat("down", env=own)
    assert not [each for each in started if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    run("ray", "job", "list", env=head.variables)


def install(source, copy, tmp_path):
    """Into a new environment, which is returned."""
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--quiet"]
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", *offline, "--wheel-dir", tmp_path / "wheels", copy)
        (requirement,) = (tmp_path / "wheels").iterdir()
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
            run("git", *command, cwd=copy)
        requirement = f"git+file://{copy}"
    venv.create(environment := tmp_path / "venv")
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(
        "\n".join(site.getsitepackages())
    )  # the libraries, not the editable checkout
    run(environment / "bin/python", "-m", "pip", "install", *offline, "--ignore-installed", requirement)
    shutil.rmtree(copy)
    return environment


@pytest.mark.slow
@pytest.mark.parametrize(("source", "job"), [("wheel", "skipgpt"), ("git", "grokking")])
def test_it_runs_when_installed_outside_the_checkout(source, job, copy, tmp_path, home, cluster):
    environment = install(source, copy, tmp_path)
    (empty := tmp_path / "empty").mkdir()
    command = [environment / "bin/heliostat", "run", job, "--preset", "smoke", "--json", "out.json"]
    run(*command, cwd=empty)
    study = json.loads((empty / "out.json").read_text())["study"]
    assert str(environment) in (home / "studies" / study / "study.json").read_text()
    run(environment / "bin/heliostat", "report", study, cwd=empty)


MY_ENV = """
import gymnasium as gym

def make():
    return gym.wrappers.TransformReward(gym.make("CartPole-v1", max_episode_steps=3), lambda _: 1.0)
"""


@pytest.mark.slow
@pytest.mark.warm_attempts
def test_from_a_wheel_remote_runners_use_a_users_env_and_an_edit_to_it_is_recomputed(copy, tmp_path, home, cluster):
    environment = install("wheel", copy, tmp_path)
    (folder := tmp_path / "work").mkdir()

    def sweep():
        command = ["run", "ppo_scaling", "--preset", "smoke", "env=my_env:make", "runners=2", "num_epochs=1,2"]
        run(environment / "bin/heliostat", *command, "--json", "out.json", cwd=folder)
        trials = json.loads((folder / "out.json").read_text())["trials"]
        return [(each["metrics"]["episode/return"], each["reused"]) for each in trials]

    (folder / "my_env.py").write_text(MY_ENV)
    assert (sweep(), sweep()) == ([(3, False)] * 2, [(3, True)] * 2)
    (folder / "my_env.py").write_text(MY_ENV.replace("1.0", "2.0"))
    assert sweep() == [(6, False)] * 2
