import math

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from heliostat.data import read_records
from heliostat_algorithms.judge_tuning.config import PairColumns
from heliostat_algorithms.judge_tuning.pairs import Pair, generated_pairs, read_pairs, split
from heliostat_algorithms.judge_tuning.verdicts import Scorer, Verdicts, free_judges
from heliostat_base.errors import UsageError
from support.outside_data import outside


def contents(pairs):
    return [(pair.instruction, pair.a, pair.b, pair.label) for pair in pairs]


def verdicts_of(preferences, swapped=None):
    count = len(preferences)
    swapped = np.full(count, math.nan) if swapped is None else np.array(swapped, dtype=float)
    return Verdicts(np.array(preferences, dtype=float), swapped, False, np.zeros(count, dtype=bool), np.ones(count))


ARENA = {"prompt": "q", "response_a": "x", "response_b": "y"}
PANDA = {"instruction": "q", "input": "", "response1": "x", "response2": "y"}


@pytest.mark.parametrize(
    ("record", "label"),
    [
        ({"input": "q", "output_1": "x", "output_2": "y", "label": 2}, 1),
        ({"Question": "q", "Answer A": "x", "Answer B": "y", "Winner": " Model A"}, 0),
        (ARENA | {"winner_model_a": 0, "winner_model_b": 1, "winner_tie": 0}, 1),
        (ARENA | {"winner_model_a": "0", "winner_model_b": "0", "winner_tie": "1"}, 0.5),
        (ARENA | {"winner": "tie (bothbad)"}, 0.5),
        (PANDA | {"annotator1": 2, "annotator2": 1, "annotator3": 1}, 0),
        (PANDA | {"annotator1": 2, "annotator2": 1, "annotator3": 0}, 0.5),
    ],
)
def test_layouts(record, label):
    assert contents(read_pairs([{}, record])) == [("q", "x", "y", label)]


def test_a_spreadsheets_export_reads_like_a_clean_file(tmp_path):
    (tmp_path / "p.csv").write_text(
        "\ufeffMy pairs\r\n\r\nPROMPT;Left;Right;Vote\r\n1,5;007;seven;B\r\n;;;\r\n2;8;9;Tie\r\n"
    )
    pairs = read_pairs(read_records(tmp_path / "p.csv", as_text=True), PairColumns(a="left", b="right", label="vote"))
    assert contents(pairs) == [("1,5", "007", "seven", 1), ("2", "8", "9", 0.5)]


def test_chosen_answers_stand_on_both_sides():
    chat = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "good"}]
    pairs = read_pairs([{"prompt": "q", "chosen": chat, "rejected": "bad"}] * 100)
    assert set(contents(pairs)) == {("q", "good", "bad", 0), ("q", "bad", "good", 1)}


def chat(*texts, keys=("role", "content")):
    return [dict(zip(keys, turn, strict=True)) for turn in zip(("user", "assistant"), texts, strict=False)]


@pytest.mark.parametrize(
    "record",
    [
        {"chosen": "\n\nHuman: q\n\nAssistant: x", "rejected": "\n\nHuman: q\n\nAssistant: y"},
        {"conversation_a": chat("q", "x"), "conversation_b": chat("q", "y"), "winner": "model_a"},
        {"prompt": "q", "chosen": str(chat("q", "x")), "rejected": str(chat("q", "y"))},
        {"prompt": chat([{"type": "text", "text": "q"}]), "chosen": "x", "rejected": "y"},
        {
            "conversations": chat("q", keys=("from", "value")),
            "chosen": {"from": "gpt", "value": "x"},
            "rejected": {"from": "gpt", "value": "y"},
        },
    ],
)
def test_a_chat_gives_its_texts(record):
    assert contents(read_pairs([record])) == [("q", "x", "y", 0)]


def test_an_answer_that_is_json_stays_as_written():
    record = {"prompt": "q", "chosen": '[{"content": "x"}]', "rejected": "['y']"}
    assert contents(read_pairs([record])) == [(*record.values(), 0)]
    with pytest.raises(UsageError, match="or two chats that begin alike"):
        read_pairs([{"chosen": "x", "rejected": "y"}])


def test_what_is_ambiguous_or_missing_is_named():
    zero_one = [ARENA | {"label": label} for label in (0, 1)]
    with pytest.raises(UsageError, match=r"columns\.numbers=zero_one"):
        read_pairs(zero_one)
    assert [pair.label for pair in read_pairs(zero_one, PairColumns(numbers="zero_one"))] == [0, 1]
    assert [pair.label for pair in read_pairs(zero_one, PairColumns(numbers="one_two"))] == [0.5, 0]
    with pytest.raises(UsageError, match="Pair 1 has the label 'maybe'"):
        read_pairs([ARENA | {"label": "maybe"}])
    with pytest.raises(UsageError, match="Found: prompt, left"):
        read_pairs([{"prompt": "q", "left": "x"}])
    with pytest.raises(UsageError, match=r"columns\.label"):
        split(read_pairs([ARENA] * 4), 0.5, None, 0)


def test_no_instruction_is_on_both_sides_of_a_split():
    pairs = [Pair(f"task {n % 20}\n\ninput {n}", "x", "y", 0, str(n), f"task {n % 20}") for n in range(100)]
    validation, test = split(pairs, 0.3, None, seed=1)
    assert (len(validation), len(test), set(validation + test)) == (70, 30, set(pairs))
    assert not {pair.group for pair in validation} & {pair.group for pair in test}


def test_generated_pairs_give_length_and_position_no_edge():
    pairs = generated_pairs()
    assert all(len(pair.a) == len(pair.b) and pair.a != pair.b for pair in pairs)
    assert np.mean([pair.label for pair in pairs]) == pytest.approx(0.5, abs=0.06)


def test_scores_by_hand_leave_failures_out():
    pairs = [Pair(str(n), "x", "longer", label) for n, label in enumerate([0, 0, 1, 0.5, 1])]
    verdicts = verdicts_of([0.2, 1, 0.5, 0.5, math.nan], swapped=[0.9, 1, 0.5, math.nan, 0])
    assert Scorer(pairs)(verdicts) == pytest.approx(
        {"agreement": 0.5, "half_credit": 0.625, "flip_rate": 1 / 3, "length_bias": 0.125, "failed": 0.2}
        | {"kappa": cohen_kappa_score([0, 2, 1, 1], [0, 0, 2, 1]), "dollars": 1, "unparsed": 0}
    )
    assert math.isnan(Scorer(pairs, max_failures=0.1)(verdicts)["agreement"])


def test_the_interval_is_the_binomials_and_widens_when_pairs_share_an_instruction():
    def width(instructions):
        pairs = [Pair(str(n % instructions), "x", "y", 0) for n in range(400)]
        scores = Scorer(pairs).with_interval(verdicts_of([0, 1] * 200))
        return scores["agreement_high"] - scores["agreement_low"]

    assert (width(400), width(100)) == pytest.approx((1.96 / 20, 1.96 / 10), rel=0.1)


def test_pandalms_known_counts():
    records = read_records(outside("pandalm/testset.jsonl.gz"))
    pairs = read_pairs(records)
    recorded = [
        [{"1": 0, "2": 1}.get(str(row[name]), 0.5) for row in records] for name in ("gpt_result", "pandalm_result")
    ]
    judges = [free_judges(pairs, 0)["longer"], *map(verdicts_of, recorded)]
    assert [round(999 * Scorer(pairs)(each)["agreement"]) for each in judges] == [610, 710, 667]
    assert len({pair.group for pair in pairs}) == 170
