"""A write to a bucket that timed out, and was repeated, may still land: after a newer one, or after a deletion."""

from pathlib import Path
from unittest import mock

import pytest

from heliostat.storage.folder import Folder
from support.tracked import all_runs, assert_mirrored, client_for

SWEEP = {"values": {"lr": "0.2,0.1"}, "keep_checkpoints": 1, "tracked": True}


@pytest.mark.parametrize("stop_after", [None, 1])
def test_no_result_changes_if_the_first_version_of_every_file_lands_last(inline, home, stop_after):
    first_versions, write = {}, Folder.write

    def remember(folder, name, content, **options):
        first_versions.setdefault(Path(folder.path, name), content)
        write(folder, name, content, **options)

    with mock.patch.object(Folder, "write", remember):
        inline.run("walk.py", **SWEEP, stop_after=stop_after)
        study = inline.run("walk.py", **SWEEP)
    curves = study.curves()
    late = {
        path: content for path, content in first_versions.items() if not path.exists() or path.read_bytes() != content
    }
    assert "state.json" in {path.name for path in late}
    for path, content in late.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    with mock.patch("heliostat.storage.leases.SILENCE_LIMIT_S", 2):  # it waits out the heartbeat that came back
        again = inline.run("walk.py", **SWEEP)
    assert (again.id, again.status, inline.attempts) == (study.id, "finished", [])
    assert again.curves().equals(curves)
    assert len(all_runs(client_for(home))) == 3
    assert_mirrored(client_for(home), study.id)
