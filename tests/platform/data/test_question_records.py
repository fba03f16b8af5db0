import pytest

from heliostat.data.questions import read_question_records
from heliostat.spec.jobs import import_script, shipped_scripts

ROWS = '"Which, of these, is even?",007,1.50,2,2,C\nWhich is no value?,None,A,B,"a ""b""",A\n'


@pytest.mark.parametrize("header", ["", "question,A,B,C,D,answer\n"])
def test_mmlus_rows_are_all_questions(header, tmp_path, caplog):
    (tmp_path / "a.csv").write_text(header + ROWS)
    assert read_question_records(tmp_path / "a.csv") == [
        {"question": "Which, of these, is even?", "A": "007", "B": "1.50", "C": "2", "D": "2", "answer": "C"},
        {"question": "Which is no value?", "A": "None", "B": "A", "C": "B", "D": 'a "b"', "answer": "A"},
    ]
    assert not caplog.messages


def test_a_header_that_ends_in_a_letter_stays_a_header(tmp_path):
    (tmp_path / "a.csv").write_text("question,answer,A,B\nWhy?,B,one,two\n")
    assert read_question_records(tmp_path / "a.csv") == [{"question": "Why?", "answer": "B", "A": "one", "B": "two"}]


def test_both_jobs_read_mmlus_layout(tmp_path):
    (path := tmp_path / "a.csv").write_text(ROWS)
    skipgpt, selection = (import_script(shipped_scripts()[name]) for name in ("skipgpt", "exemplar_selection"))
    first, second = skipgpt.read_tasks(skipgpt.Config(choice=[str(path)]))["a"]
    assert ([text for _, text in first.options], first.gold, second.gold) == ([" 007", " 1.50", " 2", " 2"], 2, 0)
    first, second = selection.read(str(path), selection.Config())
    assert first.input == "Which, of these, is even?\nA. 007\nB. 1.50\nC. 2\nD. 2"
    assert (first.target, second.target) == ("C", "A")
