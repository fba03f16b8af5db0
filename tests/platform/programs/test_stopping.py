"""Schedulers and faults, for scripts that resume by themselves or not at all."""

import pytest

from heliostat.search.lengths import Yardstick
from heliostat.spec.programs import Pace
from support.tracked import assert_mirrored, client_for
from support.written import curve, finished, write_files

HEAD = """
import argparse, json, os, signal, time
parser = argparse.ArgumentParser()
parser.add_argument("--x", type=float, default=0)
parser.add_argument("--epochs", type=int, default=9)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--marks")
args = parser.parse_args()
def die_once():
    if not os.listdir(args.marks):
        os.mkdir(args.marks + "/died")
        os.kill(os.getpid(), signal.SIGKILL)
"""
GOAL = "--objective", "loss:min"


@pytest.fixture
def with_one_death(inline, project, tmp_path):
    """Runs a script's body, which may call `die_once`, and returns its study."""

    def launch(body):
        write_files(project, {"train.py": HEAD + body})
        (tmp_path / "marks").mkdir()
        return inline.typed("train.py", f"marks={tmp_path / 'marks'}", *GOAL)

    return launch


@pytest.mark.slow
@pytest.mark.parametrize(("line", "seeds"), [("epoch {epoch} loss={loss}", 1), ("step={391 * epoch} loss={loss}", 3)])
def test_a_script_that_cannot_resume_is_stopped_or_runs_on_and_never_starts_twice(inline, project, line, seeds):
    body = f"""
for epoch in range(1, args.epochs + 1):
    loss = args.x + 1 / epoch + args.seed / 100
    print(f"{line}")
    time.sleep(0.25)
"""
    write_files(project, {"train.py": HEAD + body})
    study = inline.typed("train.py", "x=1,5,6,0,7", "--seeds", seeds, "--scheduler", "asha", *GOAL, threaded=True)
    statuses = {each.config["x"]: each.status for each in study.configs}
    assert [statuses[x] for x in (1, 6, 0, 7)] == ["finished", "pruned", "finished", "pruned"]
    assert study.best.config == {"x": 0} and [len(curve(each)) for each in study.best.trials] == [9] * seeds
    assert {each.attempts for each in study.trials} == {1}
    assert all(len(curve(each)) < 9 for each in study.configs[-1].trials)


def test_a_race_over_a_script_stays_within_its_budget(inline, project):
    body = """
for epoch in range(1, args.epochs + 1):
    time.sleep(0.05)
    print(f"epoch {epoch} loss={args.x + args.seed % 3 / 1e6}")
"""
    write_files(project, {"train.py": HEAD + body})
    study = inline.typed("train.py", "x=uniform:0:1", "epochs=10", "--scheduler", "race", "--budget", 8, *GOAL)
    assert study.status == "finished" and study.race.interval and study.race.spent <= 8
    assert sum(each.step for each in study.trials) <= 80
    assert study.best.config["x"] == min(each.config["x"] for each in study.configs)


@pytest.mark.parametrize("line", ["epoch={epoch} loss={epoch}", "loss={epoch}"])
def test_a_script_with_its_own_resuming_gets_its_folder_back(with_one_death, line):
    body = f"""
first = json.load(open("out/state.json")) if os.path.exists("out/state.json") else 0
os.makedirs("out", exist_ok=True)
for epoch in range(first, args.epochs):
    print(f"{line}", f"began={{first}}")
    with open("out/state.json", "w") as file:
        json.dump(epoch + 1, file)
    if epoch == 4:
        die_once()
"""
    study = with_one_death(body)
    assert finished(study) == [{"loss": 8, "began": 5}] and curve(study.trials[0]) == list(range(9))


@pytest.mark.parametrize("log", ["print(f'epoch={epoch} loss={done}')", "heliostat.log(loss=done, step=epoch)"])
def test_a_script_that_resumes_in_a_later_fold_leaves_the_earlier_ones_whole(with_one_death, log):
    body = f"""
import heliostat
for done in range(json.load(open("state.json")) if os.path.exists("state.json") else 0, 9):
    epoch = done % 5
    {log}
    with open("state.json", "w") as file:
        json.dump(done + 1, file)
    if done == 6:
        die_once()
"""
    study = with_one_death(body)
    assert study.trials[0].attempts == 2 and curve(study.trials[0]) == list(range(9))


def test_steps_that_a_resumed_script_repeats_reach_mlflow_once(with_one_death, inline, home):
    body = """
for epoch in range(json.load(open("state.json")) if os.path.exists("state.json") else 0, args.epochs):
    print(f"epoch={epoch} loss={epoch}")
    if epoch == 2:
        with open("state.json", "w") as file:
            json.dump(epoch + 1, file)
    if epoch == 5:
        die_once()
"""
    study = with_one_death(body)
    inline.command("sync")
    assert study.trials[0].attempts == 2 and curve(study.trials[0]) == list(range(9))
    assert_mirrored(client_for(home), study.id)


@pytest.mark.parametrize(
    "start",
    [
        "os.mkdir('out')",
        "os.makedirs('out', exist_ok=True); assert not os.listdir('out')",
        "os.makedirs('out', exist_ok=True); os.path.exists('out/rows')",
    ],
)
def test_any_other_script_starts_clean_after_a_fault(with_one_death, start):
    body = f"""
{start}
for epoch in range(args.epochs):
    with open("out/rows", "a") as file:
        file.write("x")
    print(f"loss={{epoch}}")
    if epoch == 4:
        die_once()
"""
    study = with_one_death(body)
    finished(study)
    assert curve(study.trials[0]) == list(range(9)) and study.trials[0].file("out/rows").read_text() == "x" * 9


def test_a_commands_lasting_folder_outlives_a_kill(inline, project):
    script = """\
        #!/bin/sh
        first=$(cat "$1/n" 2>/dev/null || echo 0)
        for n in $(seq $((first + 1)) 4); do
            echo "step=$n loss=$first"; echo $n > "$1/n"
            [ $n = 2 ] && kill -9 $$
        done; exit 0
    """
    write_files(project, {"train.sh": script})
    assert curve(inline.typed(*GOAL, "--", "./train.sh", "{dir}").trials[0]) == [0, 0, 2, 2]


@pytest.mark.parametrize(
    ("ends", "pace", "steps", "positions"),
    [
        ([], Pace(step=3, unit="epoch"), [1, 2, 3], [1, 2, 3]),
        ([], Pace(step=3, unit="step"), [1, 2, 3], None),
        ([], Pace(step=300, last_step=900), [100, 300], [1, 3]),
        ([(3519, 9)], Pace(step=196), [98, 196], [1, 2]),  # once an epoch, at another batch size
        ([(900, 40), (900, 75)], Pace(step=300), [150, 300], [1, 3]),  # once an episode
        ([(900, 18), (450, 18)], Pace(step=40), [10, 20, 30, 40], [0, 1, 1, 2]),
    ],
)
def test_a_curve_is_measured_by_the_best_witness_of_its_length(ends, pace, steps, positions):
    yardstick = Yardstick(9, asked=9, unit="epoch").learning_from([Pace(step=s, reports=r) for s, r in ends])
    assert yardstick.positions(pace, steps) == positions
