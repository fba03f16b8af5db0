"""A job's command line, as users type it."""

import re
import sys

import psutil
import pytest

from heliostat import load_study
from heliostat.cli.main import COMMANDS
from support.commands import heliostat, imports_in, results, run, started
from support.manual import write_manuals_job
from support.tracked import assert_mirrored, client_for
from support.walking import assert_unbroken, expected_losses

pytestmark = pytest.mark.usefixtures("home", "project")


def test_a_sweep_runs_under_tune_and_ends_in_a_table_json_and_mlflow(cluster, home, project):
    (project / "sweep.yaml").write_text("lr: 0.1,0.2,1e40\nsteps: 99\nfails_above: .inf\n")
    outcome = results("run", "walk.py", "--preset", "smoke", "--config", "sweep.yaml", "steps=7", "--seeds", 2)
    assert (outcome["status"], outcome["best"]["config"]["lr"]) == ("finished", 0.2)
    assert [(each["seed"], each["status"], each["metrics"]["loss"]) for each in outcome["trials"]] == [
        *((seed, "finished", expected_losses(seed, lr, 7)[-1]) for lr in (0.1, 0.2) for seed in (0, 1)),
        *((seed, "diverged", None) for seed in (0, 1)),
    ]
    assert re.search(r"1 +lr=0.2 .* to .* finished", outcome["output"])
    assert not re.search(r"\x1b|INFO|WARN|pid=|ended at", outcome["output"])
    assert_mirrored(client_for(home), outcome["study"])
    log = client_for(home).download_artifacts(outcome["trials"][0]["run_id"], "heliostat/attempt-1-output.log")
    assert (home / log).read_text().startswith("ended at")

    preview = results("run", "walk.py", "lr=0.1,0.3", "steps=7", "fails_above=inf", "--seeds", 2, "--dry-run")
    assert [each["status"] for each in preview["trials"]] == ["done", "done", "new", "new"]
    assert "4 trials; 2 already done" in preview["output"]
    assert "it fits, 2 at once" in preview["output"]


@pytest.mark.slow
def test_the_readmes_job_runs_on_a_private_cluster_that_stays_on_loopback(project, control):
    write_manuals_job(project)
    assert "1 trial: 1 finished" in run("./descent.py").stdout
    assert "1 reused" in run("./descent.py").stdout

    control.order("hold", 1)
    open_to_others = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_USAGE_STATS_ENABLED": "1"}
    with started("run", "walk.py", control, env=open_to_others) as launch:
        launch.wait_until(control.held)
        family = [driver := psutil.Process(launch.process.pid), *driver.children(recursive=True)]
        listening = {
            each.laddr.ip for process in family for each in process.net_connections() if each.status == "LISTEN"
        }
        assert listening
        assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
        assert not any("dashboard/dashboard.py" in " ".join(process.cmdline()) for process in family)
        control.release()
        launch.results()


def test_debug_runs_in_the_calling_process_where_pdb_works(project):
    script = project / "walk.py"
    script.write_text(script.read_text().replace('    print("ended at", x)', "    breakpoint()"))
    output = run(sys.executable, script, "--debug", input="p config.steps * 1001\ncontinue\n").stdout
    assert "27027" in output
    assert "1 finished" in output


def test_debug_imports_what_a_worker_would_and_shows_a_ragged_summary(project):
    for name, text in {"pyproject.toml": "", "src/numbers_of_mine/__init__.py": "ANSWER = 42"}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    (project / "ragged.py").write_text(
        "import heliostat\n"
        "@heliostat.job(objective='answer')\n"
        "def ragged(config: heliostat.Config, trial):\n"
        "    from numbers_of_mine import ANSWER\n"
        "    trial.log(0, {'answer': ANSWER})\n"
        "    trial.summarize([{'name': 'first'}, {'name': 'second', 'remark': ANSWER}])\n"
    )
    output = heliostat("run", "ragged.py", "--debug").stdout
    assert re.search(r"name +remark.*first.*second +42", output, re.DOTALL)


@pytest.mark.slow
def test_debug_starts_a_ray_for_a_job_that_asks_and_ends_it(project, home):
    (project / "tasks.py").write_text(
        "import heliostat, ray\n"
        "def product():\n"
        "    return 6 * 7\n"
        "@heliostat.job(objective='answer')\n"
        "def tasks(config: heliostat.Config, trial):\n"
        "    trial.connect_ray()\n"
        "    print('cache', trial.cache)\n"
        "    trial.log(0, {'answer': ray.get(ray.remote(lambda: product()).remote())})\n"
        "if __name__ == '__main__':\n"
        "    print(tasks.run(debug=True).trials[0].metrics, ray.is_initialized())\n"
    )
    output = run(sys.executable, "tasks.py").stdout
    assert "{'answer': 42.0} False" in output
    assert f"cache {home}/cache\n" in output
    assert "1 finished" in heliostat("run", "tasks.py", "--debug", "--fresh").stdout


def test_help_lists_every_field_and_imports_nothing_heavy():
    output = run(sys.executable, "-X", "importtime", "walk.py", "--help").stdout
    assert re.search(r"lr=0.1\n +The step size\.", output)
    assert not imports_in(output) & {"numpy", "pyarrow", "ray", "mlflow", "torch"}


def test_a_launch_does_not_import_wandb(cluster):
    imported = imports_in(run(sys.executable, "-X", "importtime", "walk.py").stdout)
    assert "ray.tune" in imported
    assert "wandb" not in imported


def test_every_command_has_help():
    listed = heliostat().stdout
    for command in COMMANDS:
        assert f"  {command} " in listed
        assert f"usage: heliostat {command}" in heliostat(command, "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run walk.py stesp=3", "Did you mean 'steps'"),
        ("run walk.py steps=many", "steps: Input should be a valid integer"),
        ("run walk.py lr 0.1", "not of the form key=value"),
        ("run walk.py --noise 0.1", "noise=VALUE"),
        ("run walk.py --seed 3", "Did you mean '--seeds'"),
        ("run walk.py --seeds 0", "--seeds"),
        ("run walk.py --preset smok", "Did you mean 'smoke'"),
        ("run walk.py --config absent.yaml", "absent.yaml"),
        ("run walk.py --json absent/out.json", "absent/out.json"),
        ("run walk.py --gpus 512", "never fits"),
        ("run walk.py --workers 2", "not distributed"),
        ("run walk.py lr=1,2 --debug", "--debug runs one trial"),
        (
            "run walk.py "
            + " ".join(f"{key}=" + ",".join(map(str, range(99))) for key in ("lr", "noise", "pace", "steps")),
            "96,059,601",
        ),
        ("run skipgpt --preset smoke data=absent.txt", "data: .*absent.txt does not exist"),
        ("run robust_moe data=builtin:digit", "data: there is no builtin:digit. Built in: builtin:digits."),
        ("run kcenter data=builtin:digits", "Built in: nothing"),
        ("run skipgtp", "Did you mean 'skipgpt'"),
        ("staus", "Did you mean 'status'"),
        ("resume nothing", "no study 'nothing'"),
        ("rerun 0123", "neither in the home"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_input_gives_one_message_and_stores_nothing(tmp_path, arguments, message):
    output = heliostat(*arguments.split(), env={"HELIOSTAT_HOME": str(tmp_path / "unused")}, status=2).stdout
    assert re.fullmatch(f"error: [^\n]*{message}[^\n]*\n", output)
    assert not (tmp_path / "unused").exists()


def test_a_dry_run_reports_what_is_missing():
    output = heliostat("run", "skipgpt", "--preset", "smoke", "data=absent.txt", "--gpus", 512, "--dry-run").stdout
    assert re.search("Missing: data: .*absent.txt", output)
    assert "does not fit" in output


def test_a_dry_run_shows_the_jobs_estimate_for_each_config(project):
    script = project / "walk.py"
    hook = "@heliostat.job(estimate=lambda config, workers: {'dollars': config.steps * workers / 2}, "
    script.write_text(script.read_text().replace("@heliostat.job(", hook))
    preview = results("run", "walk.py", "steps=7,9", "--seeds", 2, "--dry-run")
    assert [each["estimate"]["dollars"] for each in preview["trials"]] == [3.5, 3.5, 4.5, 4.5]
    assert "dollars" in preview["output"]


@pytest.mark.slow
def test_a_time_cap_stops_the_study_and_a_higher_one_continues_it(cluster, control):
    control.order("hold", 5)
    capped = results("run", "walk.py", control, "--max-time", "2s")
    assert (capped["status"], capped["trials"][0]["status"]) == ("capped", "interrupted")
    control.release()
    assert results("resume", capped["study"])["status"] == "capped"
    assert results("resume", capped["study"], "--max-time", "1h")["status"] == "finished"
    assert_unbroken(load_study(capped["study"]))


@pytest.mark.parametrize("scheduler", ["pareto", "pbt"])
@pytest.mark.slow
def test_pausing_schedulers_finish_with_fewer_slots_than_the_rung(cluster, home, scheduler):
    goals = ["--objective", "loss:min", "--objective", "cost:min:log"]
    search = ["lr=0.01,0.02,0.05,0.1,9", "fails_above=1", "--scheduler", scheduler, "--rung", 9, "--max-concurrent", 1]
    outcome = results("run", "walk.py", *search, *goals, status=1)
    expected = ["finished", "pruned", "pruned", "finished"] if scheduler == "pareto" else ["finished"] * 4
    assert [each["status"] for each in outcome["trials"]] == [*expected, "failed"]
    assert outcome["front"]
    assert_mirrored(client_for(home), outcome["study"])


SPAWNING = """
from __future__ import annotations
import os
from typing import TYPE_CHECKING
import ray
import heliostat

if TYPE_CHECKING:
    from heliostat import Trial

calls = []

def double(x):
    return 2 * x

@ray.remote(num_cpus=1)
class Helper:
    def work(self, x):
        return double(x)

@heliostat.job(objective="doubled", cpus=2)
def spawning(config: heliostat.Config, trial: Trial):
    import torch

    calls.append(1)
    doubled = sum(ray.get([Helper.remote().work.remote(trial.seed) for _ in range(2)]))
    facts = {"calls": len(calls), "pid": os.getpid(), "seed": torch.initial_seed(), "threads": torch.get_num_threads()}
    trial.log(0, {"doubled": doubled, **facts})
"""


@pytest.mark.slow
def test_a_job_can_start_actors_and_a_reused_worker_starts_clean(cluster, project):
    (project / "spawning.py").write_text(SPAWNING)
    first, second = (trial["metrics"] for trial in results("run", "spawning.py", "--seeds", 2)["trials"])
    assert first.pop("pid") != second.pop("pid")
    assert first == {"doubled": 0, "calls": 1, "seed": 0, "threads": 2}
    assert second == first | {"doubled": 4, "seed": 1}
