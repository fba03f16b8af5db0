"""A home that the release ccfae1d wrote, with its MLflow. Its job is `fit.py`, in the home's snapshot.

grid          fit.py lr=0.1,0.3,0.001,9 --scheduler asha --max-concurrent 1
searched      fit.py lr=loguniform:0.01:0.4 --search optuna --samples 3 --seeds 2 --confirm 2
interrupted   fit.py lr=0.2, stopped by Ctrl-C at step 8
"""

import sqlite3
import zipfile
from contextlib import closing

from support.commands import CHECKOUT

_WRITTEN_AT = "/tmp/lab/home"


def unpack_released_home(home):
    with zipfile.ZipFile(CHECKOUT / "tests/platform/fixtures/home-ccfae1d.zip") as archive:
        archive.extractall(home)
    with closing(sqlite3.connect(home / "mlflow.db")) as database, database:  # MLflow stores absolute paths
        for table, column in ("experiments", "artifact_location"), ("runs", "artifact_uri"):
            database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (_WRITTEN_AT, str(home)))
