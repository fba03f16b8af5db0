"""Questions and examples as records, from any table or from MMLU's CSV files, which have no header."""

from string import ascii_uppercase
from typing import Any

from heliostat.data.csv_files import read_csv
from heliostat.data.files import data_files, format_of
from heliostat.data.sources import Source, SourceFile
from heliostat.data.tables import read_records
from heliostat_base.errors import UsageError


def read_question_records(source: Source) -> list[dict[str, Any]]:
    """As `read_records` with `as_text`. MMLU's columns are called `question`, `A`, `B` and so on, and `answer`."""
    file = data_files(source)[0]
    return read_records(source, as_text=True, names=_mmlu_names(file) if format_of(file) == "csv" else None)


def _mmlu_names(file: SourceFile) -> list[str] | None:
    """Return MMLU's column names, if most rows, the first among them, are a question, options and a letter."""
    try:
        rows = next(read_csv(file.with_settings(header="none", names=None)))
    except (StopIteration, UsageError):  # the ordinary reading will succeed, or say why not
        return None
    letters = list(ascii_uppercase[: max(rows.num_columns - 2, 0)])
    are_answers = [(cell or "").upper() in letters for cell in rows.columns[-1].to_pylist()]
    is_mmlu = len(letters) > 1 and are_answers[0] and 2 * sum(are_answers) > len(are_answers)
    return ["question", *letters, "answer"] if is_mmlu else None
