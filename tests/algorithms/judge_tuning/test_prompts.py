import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heliostat_algorithms.common.llm.calls import CUT_OFF, Reply
from heliostat_algorithms.judge_tuning.config import Design, JudgeTuningConfig, Limits, Space
from heliostat_algorithms.judge_tuning.judge import Judge, candidates
from heliostat_algorithms.judge_tuning.pairs import Pair
from heliostat_algorithms.judge_tuning.prompts import preference_in, request_for

PAIR = Pair("Say {hello}.", "Hello", "Bye")
MULTI = "brevity: A better\nclarity: tie\nfollowing instruction: B better\ncompleteness: B much better\nstyle: tie"


def test_the_papers_space_has_4480_distinct_members_and_80_prompts():
    judges = candidates({str(number): str(number) for number in range(7)}, JudgeTuningConfig())
    assert len(judges) == len(set(judges)) == 4480
    assert len({request_for(design, PAIR, Limits()).prompt for design in Space().designs()}) == 80
    assert len(Space(format=["logprob"]).designs()) == 4
    assert Space().designs()[0] == Design()


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("letter", "verdict: A", 0),
        ("letter", "**Verdict:** Assistant B.", 1),
        ("letter", "explanation: A says\nverdict: A\nbut is wrong\nverdict: b", 1),
        ("letter", "A is better than Assistant B", None),
        ("letter", "verdict: A or B", None),
        ("preference", "preference: 0.25", 0.25),
        ("preference", "preference: 7", None),
        ("preference", "preference: nan", None),
        ("likert", "verdict: A is much better", 0),
        ("likert", "verdict: B better", 0.75),
        ("pair", "mark_a: 2\nmark_b: 8/10", 0.8581),
        ("pair", "mark_a: 2", None),
        ("multi", MULTI, 0.6),
    ],
)
def test_only_the_named_fields_are_parsed(kind, text, expected):
    assert preference_in(Design(format=kind), Reply(text)) == pytest.approx(expected, abs=1e-4)


WORDS = ["verdict", "preference", "mark_a", "mark_b", ": ", "\n", "A", "B better", "0.5", "11", "1e999", '{"', '"', "}"]


@given(st.sampled_from(Space().designs()), st.lists(st.sampled_from(WORDS) | st.text(max_size=2)).map("".join))
def test_any_reply_gives_a_preference_or_none(design, text):
    preference = preference_in(design, Reply(text))
    assert preference is None or 0 <= preference <= 1


def test_json_and_log_probabilities():
    marks = Design(format="pair", output="json")
    assert preference_in(marks, Reply('```json\n{"mark_a": 2, "mark_b": "8"}\n```')) == pytest.approx(0.8581, abs=1e-4)
    assert [preference_in(marks, Reply(text)) for text in ("[2, 8]", '{"mark_a": 2', '{"mark_a": [2]}')] == [None] * 3
    assert preference_in(Design(format="logprob"), Reply(logprobs=(math.log(0.1), math.log(0.3)))) == pytest.approx(
        0.75
    )


def test_each_worked_example_parses_in_favour_of_its_right_answer():
    for design in Space(example=[True], temperature=[0], both_orders=[False]).designs():
        example = request_for(design, PAIR, Limits()).prompt.split("## Reply\n")[1].partition("\n\n")[0]
        assert preference_in(design, Reply(example)) > 0.5


def test_a_failed_call_is_no_tie_and_an_unfinished_line_is_no_verdict():
    for reply in Reply.undelivered("timed out"), Reply(failure="empty"), Reply("verdict: A", failure=CUT_OFF):
        assert math.isnan(preference_in(Design(format="letter"), reply))
    assert preference_in(Design(), Reply("verdict: B\nBecause the fir", failure=CUT_OFF)) == 1


def test_both_orders():
    judge = Judge(name="m", model="m", design=Design(format="pair", both_orders=True))
    assert judge.requests(PAIR) == judge.requests(PAIR.swapped())[::-1]
    one, other = Reply("mark_a: 3\nmark_b: 7"), Reply("mark_a: 9\nmark_b: 2")
    verdicts = judge.read([[one, other], [other, one], [other, other], [one, Reply.undelivered("x")], [Reply("?")] * 2])
    p, swapped_p, always_first, failed, unparsed = verdicts.preferences
    assert p == pytest.approx((1 / (1 + math.exp(-1.2)) + 1 - 1 / (1 + math.exp(2.1))) / 2) == 1 - swapped_p
    assert always_first == unparsed == 0.5 and math.isnan(failed)
    assert verdicts.unparsed.tolist() == [False] * 4 + [True]


def test_long_answers_are_cut_evenly_and_the_rules_never():
    whole = request_for(Design(), Pair("q" * 10, "@" * 500, "%" * 900), Limits(max_characters=1410)).prompt
    cut = request_for(Design(), Pair("q" * 10, "@" * 500, "%" * 900), Limits(max_characters=210)).prompt
    assert (whole.count("@"), whole.count("%"), cut.count("@"), cut.count("%")) == (500, 900, 100, 100)
    assert cut.partition("@")[0] == whole.partition("@")[0] and cut.endswith("## Reply")
