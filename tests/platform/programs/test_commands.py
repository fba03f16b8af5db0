"""Any command as a job, its data, and programs that misbehave."""

import json
import subprocess

import psutil
import pytest

from heliostat import UsageError
from heliostat.storage.home import Home
from heliostat.study import relaunch
from heliostat.study.display import Display
from heliostat.trial import folder
from heliostat.trial.supervision import program_desk
from support.written import curve, finished, write_files

GOAL = "--objective", "loss:min"


def shell(project, body):
    write_files(project, {"train.sh": f"#!/bin/sh\n{body}\n"})
    return "./train.sh"


def test_values_arrive_as_typed_and_never_through_a_shell(inline, project):
    texts = ["a b; touch pwned", "$(touch pwned)", "007", "1.10", "a: b", "*", "#1", "yes"]
    command = shell(project, 'printf %s "$1" > "$3/got"; echo loss=$2')
    study = inline.typed(f"x={','.join(texts)}", "--first-seed", 5, *GOAL, "--", command, "{x}", "{seed}", "{dir}")
    assert finished(study) == [{"loss": 5}] * len(texts)
    assert [each.file("_trial/got").read_text() for each in study.trials] == texts
    assert not list(project.parent.rglob("pwned"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lr=1", "--", "echo", "{rl}"], r"has no \{lr\}"),
        (["--", "echo", "--rate={lr}"], r"has \{lr\}, and no value"),
        (["--", "./absent.sh"], "There is no program ./absent.sh"),
        (["x=a;b", "--", "bash", "-c", "echo {x}"], "The shell would read the value of x as code"),
    ],
)
def test_a_command_that_cannot_work_is_refused(inline, arguments, message):
    with pytest.raises(UsageError, match=message):
        inline.typed(*GOAL, *arguments)


def test_an_unfinished_study_of_a_command_goes_on_and_a_finished_one_is_never_reused(inline, project):
    arguments = "x=1,2,3", *GOAL, "--", shell(project, "echo loss=$1"), "{x}"
    first = inline.typed(*arguments, stop_after=2, slots=1)
    second = inline.typed(*arguments)
    assert (first.status, second.id, len(inline.attempts)) == ("interrupted", first.id, 1)
    third = inline.typed(*arguments)
    assert third.id != first.id and len(inline.attempts) == 3 and third.best.config == {"x": 1}


def test_a_script_is_reused_until_its_main_block_changes_and_resumes_from_its_stored_source(inline, project, home):
    script = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--x", type=int)
        if __name__ == "__main__":
            print("loss =", {} * parser.parse_args().x)
    """
    write_files(project, {"train.py": script.format(1)})
    stopped = inline.typed("train.py", "x=1,2", *GOAL, stop_after=1, slots=1)
    write_files(project, {"train.py": script.format(10)})
    resumed = inline.launch(lambda: relaunch.resume(Home.open(), stopped.id, {}, Display(), current=False))
    assert finished(resumed) == [{"loss": 1}, {"loss": 2}]
    assert finished(inline.typed("train.py", "x=1,2", *GOAL)) == [{"loss": 10}, {"loss": 20}]
    inline.typed("train.py", "x=2,3", *GOAL)
    assert len(inline.attempts) == 1


@pytest.mark.parametrize("copied_bytes", [0, 1 << 30])
def test_large_data_is_named_when_missing_found_with_input_and_never_written_to(
    inline, project, monkeypatch, copied_bytes
):
    monkeypatch.setattr(folder, "MOST_COPIED_BYTES", copied_bytes)
    script = """
        import os
        print("loss:", len(open(os.path.join("data", "big.bin")).read()) + os.path.exists("data/cache"))
        open("data/cache", "w").close()
        open("data/big.bin", "a").write("more")
    """
    write_files(project, {"train.py": script, "data/big.bin": "x" * 2_000_000})
    assert inline.typed("train.py", *GOAL).trials[0].error.endswith("Add --input data/big.bin")
    arguments = "train.py", "--input", "data", "--seeds", 2, *GOAL
    assert finished(inline.typed(*arguments)) == [{"loss": 2_000_000}] * 2
    assert not (project / "data/cache").exists() and (project / "data/big.bin").stat().st_size == 2_000_000
    assert all(each.reused for each in inline.typed(*arguments).trials)
    write_files(project, {"data/big.bin": "x" * 3})
    assert finished(inline.typed(*arguments)) == [{"loss": 3}] * 2


def test_an_input_of_too_many_entries_to_place_is_never_changed_also_after_a_restart(inline, project, monkeypatch):
    monkeypatch.setattr(folder, "MOST_PLACED", 1)
    script = """
        import os, shutil, signal
        import heliostat

        @heliostat.job(objective="loss")
        def job(config: heliostat.Config, trial):
            is_resumed = trial.last_checkpoint()
            if not is_resumed:
                open("data/cats/cache", "x").close()
                os.makedirs("data/dogs/small")
                os.remove("data/cats/1")
                os.rename("data/cats/2", "data/dogs/2")
                shutil.rmtree("data/birds")
                with trial.checkpoint(0):
                    pass
                os.kill(os.getpid(), signal.SIGKILL)
            for name in "data/cats/3", "data/dogs/1", "data/fish/1":
                with open(name, "a") as file:
                    file.write("!")
            names = [f"{top}/{name}" for top, _, files in os.walk("data", followlinks=True) for name in files]
            trial.summarize([{name: open(name).read() for name in names}])
            trial.log(1, {"loss": 0})
    """
    data = {f"data/{name}": name for name in ("cats/1", "cats/2", "cats/3", "dogs/1", "birds/a/1", "fish/1")}
    write_files(project, {"job.py": script, **data})
    before = {path: path.is_file() and path.read_text() for path in (project / "data").rglob("*")}
    for trial in inline.typed("job.py", "--input", "data", "--seeds", 2).trials:
        expected = {"cats/cache": "", "cats/3": "cats/3!", "dogs/1": "dogs/1!", "dogs/2": "cats/2", "fish/1": "fish/1!"}
        assert (trial.attempts, trial.summary()) == (2, [{f"data/{name}": text for name, text in expected.items()}])
    assert {path: path.is_file() and path.read_text() for path in (project / "data").rglob("*")} == before


def test_small_ignored_data_and_the_commit_are_there_and_an_earlier_runs_state_is_not(inline, project):
    script = """
        import json, os, subprocess
        commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True)
        seen = [open("data/a.csv").read(), open("../shared.txt").read(), os.path.exists("state.json"), commit]
        json.dump(seen, open("got", "w"))
        print("loss=1")
    """
    write_files(
        project, {"train.py": script, "data/a.csv": "a", "../shared.txt": "b", "state.json": "9", ".gitignore": "data/"}
    )
    subprocess.run(
        "git init -q && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a", shell=True, check=True
    )
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True)
    study = inline.typed("train.py", *GOAL)
    finished(study)
    assert json.loads(study.trials[0].file("got").read_text()) == ["a", "b", False, commit]


def test_a_script_in_a_subfolder_finds_its_modules_and_the_launch_folders_files(inline, project):
    files = {
        "src/train.py": "import tools; print('loss =', tools.N * int(open('n.txt').read()))",
        "src/tools.py": "N = 2",
    }
    write_files(project, files | {"n.txt": "3"})
    assert finished(inline.typed("src/train.py", *GOAL)) == [{"loss": 6}]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("raise RuntimeError('no luck')", "RuntimeError: no luck"),
        ("import sys; sys.exit('no luck')", "It exited with status 1. no luck"),
        ("input('Sure? ')", "It waited for keyboard input"),
        ("while True: print('x' * 1000)", "It printed without end"),
        ("import itertools\nfor n in itertools.count(): print(f'name{n}=1')", "It printed without end"),
    ],
)
def test_a_script_that_misbehaves_costs_one_trial(inline, project, monkeypatch, script, message):
    monkeypatch.setattr(program_desk, "MOST_BYTES", 1 << 20)
    write_files(project, {"bad.py": script})
    command = shell(project, "[ $1 = 1 ] && exec python bad.py; echo loss=1")
    for trial in (
        inline.typed("bad.py", *GOAL).trials[0],
        (study := inline.typed("x=1,2", *GOAL, "--", command, "{x}")).trials[0],
    ):
        assert (trial.status, trial.attempts) == ("failed", 1) and message in trial.error
    assert study.best.config == {"x": 2}


def test_children_that_are_left_running_are_ended(inline, project):
    (trial,) = inline.typed(*GOAL, "--", shell(project, "setsid sleep 600 &\necho loss=$!")).trials
    assert trial.status == "finished" and not psutil.pid_exists(int(trial.metrics["loss"]))


@pytest.mark.slow
def test_ranks_under_torchrun_count_once_and_trials_that_name_one_port_do_not_clash(inline, project):
    script = """
        import sys, time, torch, torch.distributed as group
        group.init_process_group("gloo")
        for step in range(2):
            total = torch.tensor(float(sys.argv[1]))
            group.all_reduce(total)
            print(f"loss={total.item() + 100 * group.get_rank()}")
            time.sleep(1)
        group.destroy_process_group()
    """
    write_files(project, {"train.py": script})
    command = "torchrun", "--nproc-per-node=2", "--master-port=29517", "train.py", "{x}"
    study = inline.typed("x=1,2", *GOAL, "--", *command, threaded=True)
    finished(study)
    assert [curve(each) for each in study.trials] == [[2, 2], [4, 4]]


@pytest.mark.slow
def test_deterministic_kernels_reach_a_python_that_the_command_starts(inline, project):
    command = shell(
        project, """python -c 'import torch; print("loss =", +torch.are_deterministic_algorithms_enabled())'"""
    )
    assert finished(inline.typed(*GOAL, "--deterministic", "--", command)) == [{"loss": 1}]


def test_a_hidden_file_that_marks_the_root_comes_along_and_no_other_does(inline, project):
    script = "import os\nprint('loss =', os.path.exists('.project-root') + 2 * os.path.exists('.login'))"
    write_files(project, {"train.py": script, ".project-root": "# do not delete\n", ".login": "# mine\nme hunter2\n"})
    assert finished(inline.typed("train.py", *GOAL)) == [{"loss": 1}]


def test_a_folder_given_as_a_model_comes_along_and_one_that_a_run_left_does_not(inline, project):
    files = {"gpt2/model.safetensors": "x" * 2_000_000, "old/last.ckpt": "9"}
    command = shell(project, 'echo loss=$(cat "$1"/* "$2"/* | wc -c)')
    write_files(project, files)
    study = inline.typed("model=gpt2", "work_dir=old", *GOAL, "--", command, "{model}", "{work_dir}")
    assert finished(study) == [{"loss": 2_000_000}]


@pytest.mark.slow
def test_the_first_library_that_a_child_imports_is_adapted(inline, project):
    command = shell(project, """python -c 'import wandb; wandb.init(); wandb.log({"loss": 2})'""")
    assert finished(inline.typed(*GOAL, "--", command)) == [{"loss": 2}]
