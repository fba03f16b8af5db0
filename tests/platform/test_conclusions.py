"""What a job says about a whole study, or about its input."""

from heliostat import load_study
from heliostat.report.page import render_html
from support.commands import results
from support.tracked import client_for


def test_a_conclusion_leads_to_the_next_study_and_is_kept(inline, home):
    study = inline.run("bracket.py", values={"x": "0,1"}, tracked=True)
    assert [trial.config["x"] for trial in study.trials] == [0, 1, 2, 3]
    assert len(inline.attempts) == 4
    assert study.conclusion == load_study(study.id).conclusion == "The <best> x is 2."
    assert study.artifact("parabola.png").read_bytes().startswith(b"\x89PNG")

    page, client = render_html([study]), client_for(home)
    assert "The &lt;best&gt; x is 2." in page
    assert 'alt="parabola.png"' in page
    assert "parabola.png" in {each.path for each in client.list_artifacts(study.run_id)}
    assert "The <best> x is 2." in client.get_run(study.run_id).data.tags["mlflow.note.content"]

    assert inline.run("bracket.py", values={"x": "0,1"}).id == study.id
    assert inline.attempts == []


def test_bad_input_found_in_a_trial_is_not_retried_and_exits_with_2(home, project, cluster):
    study = results("run", "bracket.py", "x=-1,0", "--retries", 2, status=2)
    assert [(trial["status"], trial["attempts"]) for trial in study["trials"]] == [("failed", 1), ("finished", 1)]
    assert study["conclusion"] is None
    assert "x=-1 is negative" in study["output"]
    assert "Traceback" not in study["output"]
