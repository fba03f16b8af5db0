"""Ask a run's MLflow model in a new process, as a user who serves it would."""

import json
import sys
import tempfile
from pathlib import Path

from support.commands import run

_PROGRAM = """
import json, pathlib, sys, mlflow
model, inputs, params = json.loads(sys.argv[1])
answers = mlflow.pyfunc.load_model(model).predict(inputs, params=params)
pathlib.Path("answers.json").write_text(json.dumps(answers))
"""


def served_answers(home, run_id, inputs, **params):
    request = json.dumps([f"runs:/{run_id}/model", inputs, params])
    tracking = {"MLFLOW_TRACKING_URI": f"sqlite:///{home}/mlflow.db"}
    with tempfile.TemporaryDirectory() as scratch:
        run(sys.executable, "-c", _PROGRAM, request, env=tracking, cwd=scratch)
        return json.loads(Path(scratch, "answers.json").read_text())
