"""The exemplar selection job against a loopback endpoint."""

import re

import pytest

from heliostat.spec.jobs import find_job
from heliostat_algorithms.exemplar_selection.prompt import FewShotPrompt
from support.crashes import plan_crash
from support.debugged import debugged, json_lines, write_json_lines
from support.llm_server import KEY, serving

KINDS = {"cat": "animal", "oak": "tree", "iron": "metal"}
# Each kind has a topic of its own for the clusters to find. Only exemplars marked "clear" teach the model.
ROWS = [
    {"text": f"{word} {word} {word} {n} {'clear' if n % 2 else 'vague'}", "label": kind}
    for word, kind in KINDS.items()
    for n in range(20)
]


def respond(prompt, body):
    *shown, query = re.findall(r"Input: (\w+) .* (\w+)\n", prompt)
    return KINDS[query[0]] if (query[0], "clear") in shown else "unsure"


@pytest.fixture
def server():
    with serving(respond) as server:
        yield server


@pytest.fixture
def values(server, tmp_path):
    sizes = {"shots": 3, "top": 2, "calls": 160, "validation": 12, "test": 12, "bandit.pulls": 20}
    data = write_json_lines(tmp_path / "examples.jsonl", ROWS)
    return {"data": data, "endpoint": server.settings(), "embedder": "builtin:tfidf", "deliver": "prompt", **sizes}


def test_the_best_prompt_is_found_despite_a_crash_and_then_applied(server, values, tmp_path, monkeypatch):
    plan_crash(monkeypatch, tmp_path, from_step=81)
    trial = debugged("exemplar_selection", tmp_path / "home", values, retries=1)
    assert (trial.status, trial.attempts) == ("finished", 2), trial.traceback
    metrics = trial.metrics
    assert (metrics["selected/test/score"], metrics["zero_shot/test/score"]) == (1, 0)
    assert (metrics["llm/calls"], server.repeats) == (len(server.requests), 0)
    assert metrics["selected/calls"] <= min(160, metrics["random_search/calls"])
    assert trial.artifact("selection.png").read_bytes().startswith(b"\x89PNG")
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())

    inputs = [re.findall(r"Input: (.*)", each["body"]["messages"][0]["content"]) for each in server.requests]
    assert not {text for each in inputs for text in each[:-1]} & {each[-1] for each in inputs}
    job = find_job("exemplar_selection")
    config = job.config_class(**{name: value for name, value in values.items() if "." not in name})
    assert metrics["llm/calls"] <= job.estimate(config, 1)["calls"] == 160 + 168 + 4 * 12

    text = trial.artifact("prompt/prompt.txt")
    assert text.read_text().count("clear") == 3 and text.read_text().endswith("Input: {input}\nAnswer:")
    new = write_json_lines(
        tmp_path / "new.jsonl", [{"text": "oak in a park"}, {"text": "iron in a bar", "label": "tree"}]
    )
    applied = debugged(
        "exemplar_selection", tmp_path / "home", {"data": new, "saved": str(text.parent), "api_key": KEY}
    )
    assert [row["prediction"] for row in json_lines(applied.artifact("predictions.jsonl"))] == ["tree", "metal"]
    assert applied.metrics["selected/test/score"] == 0


def test_a_classifier_is_delivered_where_the_model_is_of_no_use_and_then_makes_no_call(values, tmp_path):
    with serving(lambda prompt, body: "animal") as server:
        changes = {"deliver": "best", "endpoint": server.settings(), "calls": 48, "baselines": []}
        trial = debugged("exemplar_selection", tmp_path / "home", values | changes)
        assert trial.status == "finished", trial.traceback
        assert [row["prompt"] for row in trial.summary() if row["delivered"]] == ["A plain classifier"]
        assert trial.metrics["selected/test/score"] < trial.metrics["delivered/test/score"] == 1
        calls = len(server.requests)
        assert (server.repeats, calls) == (0, trial.metrics["selected/calls"] + 12 + 36 - 3)
        saved = FewShotPrompt.load(trial.artifact("prompt/prompt.json"))
        assert (saved.apply(["an oak", "iron bars"]), len(server.requests)) == (["tree", "metal"], calls)


def test_a_saved_blend_answers_as_it_was_tested(values, tmp_path):
    """The label is in the number, which the model reads and the classifier has never seen."""
    rows = [{"text": f"item {chr(0x4E00 + n)}", "label": "ab"[n % 2]} for n in range(60)]
    with serving(lambda prompt, body: "ab"[ord(re.findall(r"item (.)", prompt)[-1]) % 2]) as server:
        changes = {"deliver": "blend", "endpoint": server.settings(), "calls": 48, "baselines": []}
        changes["data"] = write_json_lines(tmp_path / "numbers.jsonl", rows)
        trial = debugged("exemplar_selection", tmp_path / "home", values | changes)
        assert trial.metrics["classifier/test/score"] < trial.metrics["delivered/test/score"] == 1, trial.traceback
        saved = FewShotPrompt.load(trial.artifact("prompt/prompt.json"), KEY)
        assert saved.apply([f"item {chr(0x4F00 + n)}" for n in range(4)]) == list("abab")


def test_a_saved_choice_for_each_query_repeats_the_prompts_that_were_tested(server, values, tmp_path):
    changes = {"per_query": "mmr", "baselines": ["nearest", "knn"], "calls": 48, "strategy": "random_search"}
    trial = debugged("exemplar_selection", tmp_path / "home", values | changes)
    assert trial.status == "finished", trial.traceback
    tested = [each["body"]["messages"][0]["content"] for each in server.requests[48:60]]
    queries = [re.findall(r"Input: (.*)", prompt)[-1] for prompt in tested]
    assert FewShotPrompt.load(trial.artifact("prompt/prompt.json")).texts(queries) == tested


def test_a_model_that_never_finishes_is_reported_with_the_cause(server, values, tmp_path):
    server.fault_for = lambda prompt: "cut off"
    trial = debugged("exemplar_selection", tmp_path / "home", values | {"calls": 48})
    assert trial.bad_input and re.search(r"20 calls in a row, the last with: cut off", trial.error)
