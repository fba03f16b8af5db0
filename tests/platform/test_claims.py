import functools
import hashlib
import math
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from heliostat.claims import Dataset, Finding, every_run, exact
from heliostat.claims.datasets import Unavailable
from heliostat.statistics import Interval
from heliostat.storage.home import Home
from support.commands import heliostat, results
from support.tracked import client_for

CLAIMS = """
from heliostat.claims import Arm, Dataset, Finding, claim, exact
from heliostat.statistics import mean_interval

TUNING = Arm(values={"lr": "0.001,0.1"})

def on_other_seeds(tuning):
    return Arm(values=tuning.best.values, seeds=3, first_seed=10)

@claim("The tuned walk converges", gated=True, source="paper", published="0",
       arms={"tuning": TUNING, "test": on_other_seeds})
def converges(tuning, test):
    return Finding.below(mean_interval(test.values("loss")), 0.1)

@claim("A slow | walk converges too", arms={"tuning": TUNING})
def slow_converges(tuning):
    return Finding.below(exact(tuning.values("loss", lr=0.001)[0]), 0.1)

@claim("Needs data", gated=True, arms={"arm": Arm(values={"control": Dataset("absent/a.txt", how="Ask its authors.")})})
def needs_data(arm): ...

@claim("Needs GPUs", gated=True, arms={"arm": Arm(gpus=64)})
def needs_gpus(arm): ...

@claim("At the paper's scale", scale="paper", arms={"arm": Arm(values={"steps": 10**9})})
def large(arm): ...
"""


@pytest.fixture
def claimed(project, home, cluster):
    (project / "claims").mkdir()
    (project / "claims" / "walk.py").write_text(CLAIMS)


def test_a_users_claims_are_judged_tracked_and_written_into_a_page(claimed, project, home):
    (project / "page.md").write_text("before\n<!-- claims -->\nstale\n<!-- /claims -->\nafter\n")
    outcome = results("reproduce", "walk.py", "--docs", "page.md")
    claims = {each["id"]: each for each in outcome["claims"]}
    assert [each["verdict"] for each in claims.values()] == ["holds", "fails", "not run", "not run", "not run"]
    assert claims["converges"]["measured"]["n"] == 3
    assert [client_for(home).get_run(each).info.status for each in claims["converges"]["run_ids"]] == ["FINISHED"] * 2
    assert outcome["output"].count("Study ") == 2  # the shared arm ran once
    for name, reason in (("needs_data", "Ask its authors"), ("needs_gpus", "64 GPU"), ("large", "--scale paper")):
        assert reason in claims[name]["reason"]
    page = (project / "page.md").read_text()
    assert page.startswith("before\n") and page.endswith("after\n") and "stale" not in page
    assert r"A slow \| walk" in page
    assert f"{claims['slow_converges']['measured']['mean']:.4g}" in page


@pytest.mark.slow
def test_a_broken_method_fails_its_claim(claimed, project):
    script = project / "walk.py"
    script.write_text(script.read_text().replace("x -= config.lr", "x += config.lr"))
    (claim,) = results("reproduce", "walk.py", "--only", "converges", status=1)["claims"]
    assert claim["verdict"] == "fails"
    assert "Did you mean 'converges'" in heliostat("reproduce", "walk.py", "--only", "converge", status=2).stdout


@pytest.mark.parametrize(
    ("measured", "verdicts"),
    [
        (exact(0.5), ("holds", "fails", "holds")),
        (exact(1), ("fails", "fails", "holds")),
        (Interval(0.5, 0.2, 0.8, 3), ("holds", "fails", "holds")),
        (Interval(0.5, -1, 2, 3), ("inconclusive",) * 3),
        (Interval(0.5, None, None, 1), ("inconclusive",) * 3),
        (every_run([0.2, 0.8]), ("holds", "fails", "holds")),
        (every_run([0.2, 0.8, 1.1]), ("fails",) * 3),
        (every_run([0.5]), ("inconclusive", "fails", "inconclusive")),
        (every_run([0.5, math.nan]), ("fails",) * 3),
        (Interval(1.5, 1.2, 1.8, 3), ("fails", "holds", "fails")),
        (Interval(0.9, 0.7, 1.1, 3), ("inconclusive",) * 3),
        (Interval(math.nan, None, None, 3), ("fails",) * 3),
        (exact(math.inf), ("fails",) * 3),
    ],
)
def test_a_verdict_needs_the_whole_interval(measured, verdicts):
    findings = Finding.below(measured, 1), Finding.above(measured, 1), Finding.within(measured, 0, 1)
    assert tuple(each.verdict for each in findings) == verdicts


@pytest.mark.parametrize(
    ("control", "verdict"),
    [
        (Interval(2, 1.5, 2.5, 3), "holds"),
        (Interval(1, 0.5, 1.5, 3), "holds"),
        (Interval(0.5, 0.3, 0.7, 3), "inconclusive"),
        (Interval(0.5, None, None, 1), "inconclusive"),
        (every_run([0.5]), "inconclusive"),
        (exact(math.inf), "holds"),
    ],
)
def test_a_bound_that_its_control_meets_shows_nothing(control, verdict):
    finding = Finding.below(Interval(0.5, 0.4, 0.6, 3), 1).against("random search", control)
    assert finding.verdict == verdict
    assert finding.control.startswith(f"random search: {control}")


def test_no_claim_holds_on_a_bare_mean_or_by_its_own_word():
    with pytest.raises(TypeError, match="bare number"):
        Finding.above(1.861, 1)
    with pytest.raises(TypeError, match="bare number"):
        Finding.above(exact(2), 1).against("switched off", 0.5)
    with pytest.raises(TypeError, match="only by"):
        Finding("holds", Interval(1.861, -0.37, 4.09, 3))


def test_data_is_downloaded_with_a_checksum_unless_it_is_at_hand(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_bytes(b"data")
    home, right = Home.open(tmp_path / "home"), hashlib.sha256(b"data").hexdigest()
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.txt"
        with pytest.raises(Unavailable, match=f"SHA-256 is {right}"):
            Dataset("a.txt", url=url, sha256="0" * 64).locate(home)
        assert not list((tmp_path / "home/data").iterdir())
        assert Dataset("a.txt", url=url, sha256=right).locate(home).read_bytes() == b"data"
        server.shutdown()
    monkeypatch.setenv("HELIOSTAT_DATA", str(tmp_path))
    assert Dataset("a.txt", url=url, sha256=right).locate(home) == tmp_path / "a.txt"
