"""Secrets reach the job, unchanged, and nothing that is stored or shown."""

import json
import re
import sys
from pathlib import Path

import pytest

from heliostat import load_study
from heliostat.spec.redaction import mask_uris, secrets_in_variables, split_secrets
from support.commands import heliostat, results, run
from support.tracked import client_for
from support.written import finished, stored_contents, write_files, write_job

MARKER = b"PLANTED"


def leaks(*folders):
    return [name for folder in folders for name, content in stored_contents(folder) if MARKER in content]


@pytest.mark.parametrize("password", ["postgres", "PLANTED-77"])
def test_a_value_that_equals_a_secret_goes_to_its_own_trial_alone(inline, project, home, monkeypatch, password):
    monkeypatch.setenv("POSTGRES_PASSWORD", password)
    script = write_job(project, "trial.log(0, {'loss': len(config.backend)})", fields="backend: str = ''")
    study = inline.run(script, values={"backend": f"{password},sqlite"}, tracked=True)
    assert finished(study) == [{"loss": len(password)}, {"loss": 6}]
    assert [each.config["backend"] for each in study.trials] == [
        "postgres" if password == "postgres" else "***1",
        "sqlite",
    ]
    assert leaks(home) == []


def test_each_swept_option_gets_its_own_key(inline, project, home, monkeypatch):
    monkeypatch.setenv("ONE", "x")
    monkeypatch.setenv("TWO", "xx")
    script = write_job(project, "trial.log(0, {'loss': len(config.service['api_key'])})", fields="service: dict = {}")
    options = ",".join(f"{{api_key: '{key}'}}" for key in ("env:ONE", "env:TWO", "PLANTED", "PLANTED-2"))
    assert [each["loss"] for each in finished(inline.run(script, values={"service": options}))] == [1, 2, 7, 9]
    assert leaks(home) == []


PROJECT = {
    "pyproject.toml": "",
    "lab/__init__.py": "",
    "lab/.gitignore": "local/\n*.txt\n!kept.txt",
    "lab/kept.txt": "1",
    "lab/notes.txt": "PLANTED",
    "lab/local/settings.py": "KEY = 'PLANTED'",
    "lab/excluded.py": "KEY = 'PLANTED'",
    "lab/credentials.json": '{"id": "PLANTED-in-credentials"}',
    "lab/prod.env": "DEPLOY_TOKEN=PLANTED-late",
    "lab/run.yaml": "api_key: PLANTED-in-config",
    ".gitignore": ".env",
    ".env": "LAB_PASSWORD=PLANTED-dotenv",
}
FIELDS = """
api_key: str = ""
gemini_key: str = ""
api_keys: list[str] = []
remote: str = ""
"""
TELLING = """
import lab, mlflow
from dotenv import load_dotenv
load_dotenv()
load_dotenv("lab/prod.env")
os.environ["SERVICE_TOKEN"] = "planted-made-up".upper()
variables = "PGPASSWORD OPENAI_KEY SECRET_KEY_BASE DEPLOY_TOKEN LAB_PASSWORD SERVICE_TOKEN".split()
everything = [config.api_key, config.gemini_key, *config.api_keys, config.remote, *map(os.environ.get, variables)]
print(*everything)
Path("arguments.json").write_text(json.dumps(config.model_dump()))
assert Path("lab/kept.txt").exists()
trial.log(0, {"loss": sum("planted" in each.lower() for each in [*everything, open("lab/credentials.json").read()])})
trial.summarize([{"given": each, "password": "planted-row".upper(), "token": "cat"} for each in everything])
mlflow.log_params({f"value {index}": each for index, each in enumerate(everything)})
assert trial.seed, everything
"""


@pytest.mark.slow
def test_planted_markers_are_nowhere_in_the_home_mlflow_or_the_report(project, home, tmp_path):
    write_files(project, PROJECT)
    run("git", "init", "--quiet")
    (project / ".git/info/exclude").write_text("excluded.py\n")
    script = write_job(project, TELLING, fields=FIELDS)
    values = ["gemini_key=PLANTED-gemini", "api_keys=[PLANTED-a,PLANTED-b]", "remote=https://PLANTED-url@example.org/x"]
    variables = {name: f"PLANTED-{name}" for name in ("PGPASSWORD", "OPENAI_KEY", "SECRET_KEY_BASE")}
    outcome = results("run", script, "--config", "lab/run.yaml", *values, "--seeds", 2, env=variables, status=1)
    assert [(each["status"], each["metrics"]["loss"]) for each in outcome["trials"]] == [
        ("failed", 12),
        ("finished", 12),
    ]
    assert load_study(outcome["study"]).trials[1].summary()[0] == {"given": "***", "password": "***", "token": "cat"}
    (shown := tmp_path / "shown").mkdir()
    (shown / "outcome.json").write_text(json.dumps(outcome))
    heliostat(
        "report", outcome["study"], "-o", shown / "report.html", "--csv", shown / "trials.csv", "--table", "trials"
    )
    # A file that the job itself wrote is kept as it is, in the home alone.
    assert [re.sub(r".*/trials/.*/files/", "", name) for name in leaks(home, shown)] == ["arguments.json"] * 2


@pytest.mark.parametrize("name", ["label_key", "sort_keys", "eos_token", "max_tokens", "tokenizer", "monkey"])
def test_an_ordinary_field_is_not_masked(name):
    assert split_secrets({name: "attention_mask"})[1] == {}


def test_secrets_are_known_by_their_form_too():
    assert split_secrets({"acme_key": "a1B2c3D4e5F6g7H8i9", "note": "sk-" + "a1" * 15})[0] == {
        "acme_key": "***",
        "note": "***",
    }
    assert mask_uris("ssh://git@host/x https://me:word@host/@x") == "ssh://git@host/x https://me:***@host/@x"
    ordinary = {"TOKENIZERS_PARALLELISM": "enabled", "MAX_TOKENS": "100000", "PWD": "somewhere", "SSH_KEY": __file__}
    assert secrets_in_variables(ordinary) == set()


SERVE = """
import sys, mlflow
print(mlflow.pyfunc.load_model(sys.argv[1]).predict(["a"]), sys.modules["heliostat"].__file__)
"""


def test_a_logged_model_carries_its_code_and_asks_the_index_for_nothing_of_ours(inline, project, home, tmp_path):
    top = (
        "def load(folder):\n    import helper, sklearn\n    return lambda texts: [each + helper.END for each in texts]"
    )
    body = "(trial.artifacts / 'model').mkdir()\ntrial.log_model('model', loader='job:load')\ntrial.log(0, {'loss': 0})"
    write_files(project, {"helper.py": "END = '!'"})
    (trial,) = inline.run(write_job(project, body, top=top), tracked=True).trials
    model = Path(client_for(home).download_artifacts(trial.run_id, "model"))
    (project / "helper.py").unlink()
    names = [line.partition("==")[0] for line in (model / "requirements.txt").read_text().splitlines()]
    assert {"mlflow", "scikit-learn"} <= set(names)
    assert not [name for name in names if "heliostat" in name or name in ("helper", "job")]
    assert re.search(r"\['a!'\] .*/model-source-", run(sys.executable, "-c", SERVE, model, cwd=tmp_path).stdout)
