"""Reads on a running cluster: the workers' environment, Ray tasks, ranks and other nodes."""

import pytest

from support.commands import results
from support.written import write_files, write_job

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("home")]

IN_A_TASK = """
import ray
def read(path):
    import scales
    return scales.FACTOR * float(open(path).read())
trial.connect_ray()
value = ray.get(ray.remote(num_cpus=0)(read).remote(config.path[::-1]))
trial.log(0, {"loss": value * float(os.environ.get("LAB_SCALE", 1))})
"""


def launched(*arguments, **options):
    (trial,) = results("run", "job.py", *arguments, **options)["trials"]
    return trial["metrics"]["loss"], trial["reused"]


@pytest.fixture
def files(project, outside):
    write_files(project, {"pyproject.toml": "", "scales.py": "FACTOR = 2", "plots.py": ""})
    write_files(outside, {"x": "1"})


def test_a_task_s_reads_count_and_the_environment_is_the_workers(cluster, files, project, outside):
    write_job(project, IN_A_TASK, fields=f"path: str = {str(outside / 'x')[::-1]!r}")
    assert launched() == (2, False)
    write_files(project, {"plots.py": "X = 1", "scales.py": "FACTOR = 2  # as before"})
    assert launched(env={"LAB_SCALE": "7"}) == (2, True)  # the shell's variable never reaches them
    (outside / "x").write_text("5")
    assert launched() == (10, False)


def test_what_only_another_rank_read_counts(cluster, files, project, outside):
    body = """
        import torch
        value = torch.tensor([float(open(config.path[::-1]).read()) if trial.rank else 0.0])
        torch.distributed.all_reduce(value)
        trial.log(0, {"loss": value[0]})
    """
    fields = f"path: str = {str(outside / 'x')[::-1]!r}"
    write_job(project, body, fields=fields, settings="objective='loss', distributed=True")
    assert [launched("--workers", 2) for _ in range(2)] == [(1, False), (1, True)]
    (outside / "x").write_text("5")
    (trial,) = results("run", "job.py", "--workers", 2, "--dry-run")["trials"]
    assert trial["why"] == f"{outside}/x has changed"


def test_with_tasks_on_other_nodes_the_whole_snapshot_counts(two_nodes, files, project):
    body = """
        import ray
        trial.connect_ray()
        here = ray.get_runtime_context().get_node_id()
        (other,) = (each["NodeID"] for each in ray.nodes() if each["NodeID"] != here)
        there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(other, soft=False)
        task = ray.remote(num_cpus=0, scheduling_strategy=there)(lambda: __import__("scales").FACTOR)
        trial.log(0, {"loss": ray.get(task.remote())})
    """
    write_job(project, body)
    assert launched() == (2, False)
    for source, why in ("X = 1", "plots.py has changed"), ("# a comment", None):
        (project / "plots.py").write_text(source)
        assert [trial["why"] for trial in results("run", "job.py", "--dry-run")["trials"]] == [why]
