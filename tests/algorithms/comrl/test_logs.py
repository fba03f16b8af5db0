"""Every layout of logs gives the same rows, and a fault is named."""

import numpy as np
import pyarrow as pa
import pytest

from heliostat.data.sources import list_files
from heliostat_algorithms.common.named_files import named_files
from heliostat_algorithms.comrl.config import CertainSettings, GenerationConfig
from heliostat_algorithms.comrl.envs import PointRobot
from heliostat_algorithms.comrl.folders import read_arrays, read_minari
from heliostat_algorithms.comrl.generation import generate
from heliostat_algorithms.comrl.logs import Layout, Logs, with_splits
from heliostat_base.errors import UsageError

TABLE = pa.concat_tables(generate(PointRobot, CertainSettings(train_tasks=[2, 10]), GenerationConfig(episodes=1), 20))
LOGS = Logs.of_tables([TABLE])


def episodes():
    for task, rows in LOGS.tasks.items():
        for number, episode in enumerate(np.split(rows, 5)):
            yield task, number, LOGS.layout.split(episode)


def assert_same(logs):
    np.testing.assert_equal(logs.tasks, LOGS.tasks)


def test_blocks_and_printed_lists_change_nothing():
    printed = TABLE.set_column(0, "obs", pa.array(map(str, TABLE["obs"].to_pylist())))
    assert_same(Logs.of_tables([printed[:130], printed[130:130], printed[130:]]))


def test_lists_as_numpy_prints_them_change_nothing():
    cells = [np.array2string(np.array(row), floatmode="unique") for row in TABLE["obs"].to_pylist()]
    assert_same(Logs.of_tables([TABLE.set_column(0, "obs", pa.array(cells))]))


def test_focals_folders_need_consent(tmp_path):
    for task, number, parts in episodes():
        steps = np.empty((20, 4), object)
        for column, part in enumerate(parts[:4]):
            steps[:, column] = list(part)
        (tmp_path / f"goal_idx{task}").mkdir(exist_ok=True)
        np.save(tmp_path / f"goal_idx{task}" / f"trj_evalsample{number}_step500.npy", steps)
    assert_same(read_arrays(named_files(list_files(tmp_path)), allow_pickle=True))
    with pytest.raises(UsageError, match="allow_pickle"):
        read_arrays(named_files(list_files(tmp_path)))


def test_unicorns_folders(tmp_path):
    for task, number, parts in episodes():
        (folder := tmp_path / f"seed_{number}_goal_{task}").mkdir()
        for name, part in zip(["obs", "actions", "rewards", "next_obs", "terminals"], parts, strict=True):
            np.save(folder / name, part)
    assert_same(read_arrays(named_files(list_files(tmp_path))))
    (folder / "rewards.npy").unlink()
    with pytest.raises(UsageError, match=r"goal_10/rewards\.npy is missing"):
        read_arrays(named_files(list_files(tmp_path)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("set_name", "task_name"), [("robot/{}", "{}"), ("{}/expert", "{}/expert")])
def test_minari_sets(set_name, task_name, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    for task in LOGS.tasks:
        buffers = [
            minari.data_collector.EpisodeBuffer(
                observations=np.vstack([seen[:1], following]),
                actions=actions,
                rewards=rewards[:, 0],
                terminations=np.zeros(20, bool),
                truncations=np.arange(20) == 19,
            )
            for owner, _, (seen, actions, rewards, following, _) in episodes()
            if owner == task
        ]
        spaces = {"observation_space": PointRobot.observation_space, "action_space": PointRobot.action_space}
        minari.create_dataset_from_buffers(f"{set_name.format(f'goal{task}')}-v0", buffers, **spaces)
    expected = {task_name.format(f"goal{task}"): rows for task, rows in LOGS.tasks.items()}
    np.testing.assert_equal(read_minari(tmp_path).tasks, expected)


def changed(name, cell):
    cells = TABLE[name].to_pylist()
    return [TABLE.set_column(TABLE.column_names.index(name), name, pa.array([*cells[:6], cell, *cells[7:]]))]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Logs.of_tables(changed("rewards", None)), "rewards: row 7 is missing or not finite"),
        (lambda: Logs.of_tables(changed("obs", [np.inf, 0])), "obs: row 7"),
        (lambda: Logs.of_tables(changed("actions", [0.0])), "actions: .* of one length"),
        (lambda: Logs.of_tables(changed("task_id", None)), "no task_id"),
        (lambda: Logs.of_tables([TABLE.drop_columns("new_obs")]), "lacks the column new_obs"),
        (lambda: Logs.of_tables([]), "no transitions"),
        (lambda: LOGS.check(["2", "3"], LOGS.layout, -np.ones(2), np.ones(2)), "no row of 3"),
        (lambda: LOGS.check(["2", "10"], Layout(3, 2), -np.ones(2), np.ones(2)), "sizes"),
        (lambda: LOGS.check(["2", "10"], LOGS.layout, np.zeros(2), np.ones(2)), "beyond the env's bounds"),
        (lambda: with_splits(CertainSettings(), None, ["a", "b"]), "one to validate on"),
        (lambda: CertainSettings(train_tasks=[1, 2], test_tasks=["2"]), "2 more than once"),
        (lambda: CertainSettings(train_tasks=[1]), "at least two"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(("count", "sizes"), [(3, [2, 1, 0]), (4, [2, 1, 1]), (20, [12, 4, 4])])
def test_default_splits_partition_the_tasks(count, sizes):
    splits = with_splits(CertainSettings(), None, tasks := list(map(str, range(count))))
    assert (list(map(len, splits.values())), sorted(sum(splits.values(), []))) == (sizes, sorted(tasks))  # noqa: RUF017
