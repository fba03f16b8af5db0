"""Texts or features with their labels, from whichever format a file is in."""

import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from heliostat_algorithms.common.labelled_lines import split_labels, without_marked_labels
from heliostat_algorithms.elmo import arff, matrices
from heliostat_algorithms.elmo.config import Layout
from heliostat_algorithms.elmo.labels import Splitter, Tags
from heliostat_algorithms.elmo.sources import PACKED, refuse_unused
from heliostat_base.errors import UsageError
from heliostat_base.tables import first_column

Inputs: TypeAlias = np.ndarray | csr_array  # texts as a vector of objects, or else [rows, features] in fp32

TEXT_COLUMNS = ("title", "text", "content", "abstract", "description", "body", "document", "sentence")
LABEL_COLUMNS = ("target_ind", "labels", "label", "tags", "subjects", "keywords", "categories", "targets", "target")
NAME_COLUMNS = ("title", "name", "label", "text", "uid")
ID_COLUMNS = ("uid", "id")
_TABLES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".pq"}
_UNREAD = {".xlsx", ".xls", ".ods", ".zip", ".tar", ".xz", ".pkl", ".pt"}
_BLOCK_ROWS = 4096


class Storage(NamedTuple):
    """How sources are opened. `heliostat.data` has a function for each."""

    list_files: Callable[[str], Sequence[Any]]  # each with a `name` and `settings`
    lines: Callable[[Any, str], Iterator[str]]  # of a file, in an encoding
    arrays: Callable[[Any], dict[str, np.ndarray]]  # of a NumPy file
    tables: Callable[[str], Iterator[pa.Table]]  # of a source
    split_settings: Callable[[str], tuple[str, str]]  # a source's location, and the settings that end it


@dataclass(frozen=True)
class Block:
    inputs: Inputs
    ids: list[str | None] | None = None
    tags: Tags | None = None
    table: pa.Table | None = None


def are_texts(inputs: Inputs) -> bool:
    return inputs.dtype == object


def as_texts(texts: Sequence[str]) -> np.ndarray:
    return np.array(texts, dtype=object)


class Reader:
    def __init__(self, storage: Storage, layout: Layout) -> None:
        self.storage, self._layout, self._splitter = storage, layout, Splitter(layout.label_separator)

    def blocks(self, source: str, label_names: Collection[str] = ()) -> Iterator[Block]:
        """Yield the rows in order, streaming texts. `label_names` tells an ARFF file's labels from its features."""
        suffix, file = self._identify(source)
        if suffix in _TABLES:
            for table in self.storage.tables(source):
                ids = first_column(ID_COLUMNS, table.column_names)
                yield Block(self._texts(table, source), _strings(table, ids, source) if ids else None, table=table)
        elif suffix in (".npy", ".npz"):
            yield Block(matrices.matrix_of(self.storage.arrays(file), source))
        elif suffix == ".arff":
            features, tags = arff.read_arff(self._lines(file), source, label_names)
            yield Block(features, tags=tags)
        elif self._is_sparse(file):
            features, tags = matrices.read_sparse_text(self._lines(file), source)
            yield Block(features, tags=tags)
        else:
            lines = self._lines(file)
            while texts := [without_marked_labels(line) for line in islice(lines, _BLOCK_ROWS)]:
                yield Block(as_texts(texts))

    def labelled(self, source: str, labels: str | None, label_names: Collection[str] = ()) -> tuple[Inputs, Tags]:
        """Read inputs and their tags. `labels` is a file with a row for each, if `source` does not hold them."""
        parts, cells, tags, column = [], [], None, None
        for block in self.blocks(source, label_names):
            parts.append(block.inputs)
            tags = block.tags
            if block.table is not None and labels is None:
                column = self._label_column(block.table, source)
                cells += block.table[column].to_pylist()
        if not parts or not parts[0].shape[0]:
            raise UsageError(f"{source} is empty: it holds no rows.")
        inputs = np.concatenate(parts) if len(parts) > 1 else parts[0]
        if are_texts(inputs) and not any(inputs):
            raise UsageError(f"Every text of {source} is empty. Name their columns as layout.text_columns=[a,b].")
        if labels:
            return _aligned(inputs, self._tags(labels), source)
        if column:
            tags = self._tags_of_cells(cells, column, source)
        elif are_texts(inputs) and (lines := split_labels(list(self._lines(self._identify(source)[1])))):
            rows = self._splitter.split(lines.labels, source, are_lines=False)
            inputs = as_texts(lines.texts)
            tags = Tags.of_names(rows, source)
        if tags is None:
            raise UsageError(
                f"{source} holds no labels. Name the file that has them, as labels= (or validation_labels=, "
                "test_labels=), or begin each line with its labels and a tab. "
                "An ARFF file needs its XML list as label_names=."
            )
        return inputs, tags

    def label_names(self, source: str) -> list[str]:
        suffix, file = self._identify(source)
        if suffix == ".xml":
            names = arff.read_mulan_names(self._lines(file, "names_encoding"), source)
        elif suffix in _TABLES:
            names = []
            for table in self.storage.tables(source):
                if not (column := first_column(NAME_COLUMNS, table.column_names)):
                    raise _no_column(table, source, NAME_COLUMNS, "Rename the column of label names.")
                names += _strings(table, column, source)
        else:
            names = [line.strip() for line in self._lines(file, "names_encoding")]
            while names and not names[-1]:
                names.pop()
        if not names:
            raise UsageError(f"{source} names no labels.")
        return [name or str(number) for number, name in enumerate(names)]

    def pairs(self, source: str, shape: tuple[int, int]) -> csr_array:
        """Read a filter file's `row label` lines as a matrix."""
        pairs = []
        for number, line in enumerate(self._lines(self._identify(source)[1]), 1):
            if words := line.replace(",", " ").split():
                is_pair = len(words) == 2 and all(map(str.isdecimal, words))
                if not is_pair or int(words[0]) >= shape[0] or int(words[1]) >= shape[1]:
                    raise UsageError(
                        f"{source}, line {number}: expected a row below {shape[0]:,} and a label below "
                        f"{shape[1]:,}, not {line.strip()!r:.60}."
                    )
                pairs.append(list(map(int, words)))
        return csr_array((np.ones(len(pairs), bool), tuple(np.array(pairs, np.int64).reshape(-1, 2).T)), shape=shape)

    def _identify(self, source: str) -> tuple[str, Any]:
        files = self.storage.list_files(source)
        location, settings = self.storage.split_settings(source)
        refuse_unused(settings, (file.name for file in files), location)
        suffixes = [PurePosixPath(PACKED.sub("", file.name.lower())).suffix for file in files]
        if tables := _TABLES.intersection(suffixes):
            return min(tables), files[0]
        if len(files) > 1:
            raise UsageError(f"{source} names {len(files)} files. Only tables may be split over files: name one.")
        if suffixes[0] in _UNREAD:
            raise UsageError(f"{source}: {suffixes[0]} files are not read. Use text, JSON lines, CSV or Parquet.")
        return suffixes[0], files[0]

    def _lines(self, file: Any, setting: str = "encoding") -> Iterator[str]:
        encoding = getattr(self._layout, setting)
        try:
            yield from (unicodedata.normalize("NFC", line) for line in self.storage.lines(file, encoding))
        except ValueError as error:
            if file.settings.encoding or not isinstance(error.__cause__ or error, UnicodeError):
                raise
            raise UsageError(f"{file.name} is not {encoding} text. Set layout.{setting}, as to latin-1.") from None

    def _is_sparse(self, file: Any) -> bool:
        return matrices.is_sparse_text(list(islice(filter(str.strip, self._lines(file)), 100)))

    def _texts(self, table: pa.Table, source: str) -> np.ndarray:
        wanted = self._layout.text_columns
        columns = [first_column([name], table.column_names) for name in wanted or TEXT_COLUMNS]
        if not (all(columns) if wanted else any(columns)):
            raise _no_column(table, source, wanted or TEXT_COLUMNS, "Name the text's as layout.text_columns=[a,b].")
        rows = zip(*(_strings(table, column, source) for column in columns if column), strict=True)
        return as_texts([" ".join(filter(None, row)) for row in rows])

    def _label_column(self, table: pa.Table, source: str) -> str:
        wanted = [self._layout.label_column] if self._layout.label_column else LABEL_COLUMNS
        if column := first_column(wanted, table.column_names):
            return column
        raise _no_column(table, source, wanted, "Name the labels' as layout.label_column.")

    def _tags_of_cells(self, cells: list[Any], column: str, source: str) -> Tags:
        rows = self._splitter.split(cells, source, are_lines=False)
        return Tags.of_numbers(rows, source) if column.casefold() == "target_ind" else Tags.of_names(rows, source)

    def _tags(self, source: str) -> Tags:
        suffix, file = self._identify(source)
        if suffix in _TABLES:
            tables = list(self.storage.tables(source))
            columns = [table[self._label_column(table, source)].to_pylist() for table in tables]
            column = self._label_column(tables[0], source) if tables else ""
            return self._tags_of_cells(list(chain.from_iterable(columns)), column, source)
        if suffix in (".npy", ".npz"):
            matrix = csr_array(matrices.matrix_of(self.storage.arrays(file), source))
            if matrix.shape[1] == 1 or (matrix.data.max(initial=0) > 1 and suffix == ".npy"):
                raise UsageError(f"{source} must be a matrix of zeros and ones, with a column for each label.")
            return Tags(matrix > 0, source)
        if self._is_sparse(file):
            return Tags(matrices.read_sparse_text(self._lines(file), source)[0] > 0, source)
        return Tags.of_names(self._splitter.split(self._lines(file), source, are_lines=True), source)


def _aligned(inputs: Inputs, tags: Tags, source: str) -> tuple[Inputs, Tags]:
    """Refuse inputs and tags of different lengths, but for empty lines at the end of either, which are dropped."""
    rows = min(inputs.shape[0], tags.matrix.shape[0])
    has_more_inputs = any(inputs[rows:]) if are_texts(inputs) else inputs.shape[0] > rows
    if has_more_inputs or tags.matrix[rows:].nnz:
        raise UsageError(f"{source} has {inputs.shape[0]:,} rows, but {tags.place} has {tags.matrix.shape[0]:,}.")
    return inputs[:rows], Tags(tags.matrix[:rows], tags.place, tags.names)


def _no_column(table: pa.Table, source: str, wanted: Sequence[str], advice: str) -> UsageError:
    return UsageError(f"{source} has the columns {', '.join(table.column_names)}, not {', '.join(wanted)}. {advice}")


def _strings(table: pa.Table, column: str, source: str) -> list[Any]:
    try:
        return [cell and cell.strip() for cell in table[column].cast(pa.large_string()).to_pylist()]
    except pa.ArrowException:
        raise UsageError(f"{source}: the column {column!r} holds {table[column].type}, not text.") from None
