import numpy as np
import pytest

from heliostat.data import examples, files, settings, sources, stream_batches
from heliostat_algorithms.elmo.config import Layout, Selection
from heliostat_algorithms.elmo.dataset import read_dataset
from heliostat_algorithms.elmo.reading import Reader, Storage
from heliostat_algorithms.elmo.sources import Sources


@pytest.fixture
def storage():
    return Storage(sources.list_files, files.read_lines, examples.read_arrays, stream_batches, settings.split_settings)


@pytest.fixture
def read(storage):
    """A data set from files, with each keyword going to the settings that have it."""

    def read(data, **options):
        def take(section):
            return section(**{name: options.pop(name) for name in section.model_fields if name in options})

        reader, select = Reader(storage, take(Layout)), take(Selection)
        return read_dataset(reader, Sources(str(data), **{role: str(path) for role, path in options.items()}), select)

    return read


@pytest.fixture
def letters(tmp_path, read):
    """Texts of three letters, each labelled with the letters that it holds."""
    generator = np.random.default_rng(0)
    rows = [generator.choice(list("abcdefghijk"), 3, replace=False) for _ in range(300)]
    lines = [f"{' '.join(row)},{'|'.join(f'has {letter}' for letter in row)}" for row in rows]
    (tmp_path / "letters.csv").write_text("\n".join(["text,labels", *lines]))
    return read(tmp_path / "letters.csv", validation_share=0.15)
