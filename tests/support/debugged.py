"""Run a shipped job in the test's own process, without Ray or MLflow."""

import json
from unittest import mock

from heliostat.spec.jobs import find_job


def debugged(name, home, values, **options):
    with mock.patch("heliostat.study.launch.BackgroundWriter", mock.MagicMock()):
        (trial,) = find_job(name).run(values=values, debug=True, gpus=0, home=home, **options).trials
    return trial


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)
