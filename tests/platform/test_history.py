"""The fold of a study's events."""

import json

import pytest

from heliostat.storage.history import History
from heliostat.storage.home import Home
from heliostat.storage.records import Admitted, Decided, Released, Reported, TrialLink


@pytest.fixture
def history(tmp_path):
    history = History(Home.open(tmp_path).study("study"))
    for number in range(3):
        history.append(admitted(number, f"key{number}-1"))
    return history


def admitted(number, *ids):
    links = [TrialLink(id=each, seed=seed, was_finished=False) for seed, each in enumerate(ids)]
    return Admitted(number=number, values={"lr": number}, config={"lr": number, "steps": 9}, trials=links)


def reported(number, step, *decisions, failed=False):
    return Reported(number=number, step=step, means={"loss": 1.0}, failed=failed, decisions=decisions)


def states(history):
    return [config.state for config in history.configs]


def test_a_reader_that_follows_along_has_the_writers_state(history):
    reader = History.of(history.study)
    promotion = Decided(number=0, action="run", until=6, values={"lr": 7}, config={"lr": 7, "steps": 9})
    for event, expected, changed in [
        (reported(0, 3), ["waiting", "running", "running"], []),
        (reported(1, 3, promotion), ["running", "waiting", "running"], [0]),
        (reported(2, 3, failed=True), ["running", "waiting", "ended"], []),
        (Released(decisions=[Decided(number=1, action="prune")]), ["running", "pruned", "ended"], [1]),
        (admitted(0, "key0-2"), ["running", "pruned", "ended"], [0]),
        (admitted(3), ["running", "pruned", "ended", "ended"], [3]),
        (reported(0, None), ["ended", "pruned", "ended", "ended"], []),
    ]:
        history.append(event)
        assert [config.number for config in reader.update()] == changed
        assert states(reader) == expected
        assert reader == history == History.of(history.study)
    assert (reader.configs[0].values, reader.trial_ids) == ({"lr": 7}, ["key0-2", "key1-1", "key2-1"])


def test_a_config_that_is_pruned_on_its_way_stays_pruned(history):
    history.append(reported(0, 3, Decided(number=1, action="prune"), Decided(number=2, action="run", until=9)))
    history.append(reported(1, 3, Decided(number=1, action="run")))
    assert states(history) == ["waiting", "pruned", "running"]
    assert history.configs[2].promotion is None


def test_events_are_stored_under_the_field_names_of_format_version_1(history):
    history.append(reported(0, 3, Decided(number=0, action="prune")))
    first, last = (json.loads(history.study.folder.read(f"events/{number}.json")) for number in (0, 3))
    assert (first["candidate"], first["stream"]) == (0, 0)
    assert first["members"] == [{"trial": "key0-1", "seed": 0, "was_finished": False}]
    assert (last["candidate"], last["decisions"][0]["candidate"]) == (0, 0)
