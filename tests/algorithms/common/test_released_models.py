"""What a release saved gives today what it gave then."""

import json
import shutil

import numpy as np
import pytest

from heliostat_algorithms.common.errors import InputError
from support.journals import FolderJournal
from support.released_models import ARCHIVE, MODELS, RUNS


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(ARCHIVE, folder)
    return folder


def assert_as_released(outputs, released, name):
    expected = json.loads((released / "outputs.json").read_text())[name]
    if not isinstance(expected[0], str):
        expected = pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert np.asarray(outputs).tolist() == expected


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_gives_the_same_outputs(released, name):
    assert_as_released(MODELS[name](released / name), released, name)


@pytest.mark.parametrize("name", MODELS)
def test_an_empty_folder_is_refused_by_name(tmp_path, name):
    with pytest.raises(InputError, match=tmp_path.name):
        MODELS[name](tmp_path)


@pytest.mark.parametrize("run", RUNS)
def test_a_checkpoint_resumes_to_the_same_result(released, run):
    folder = released / run.__name__
    (checkpoint,) = folder.iterdir()
    journal = FolderJournal(folder, int(checkpoint.name))
    assert_as_released(run(journal), released, run.__name__)
    assert all(step > journal.resume_from for step, _ in journal.rows)
