"""What earlier lines of output say about a later one: the columns of a table, a heading, or a pass over batches."""

import re

from heliostat.adapters.routes.printed_lines import (
    AFTER_PARTS,
    FILLER,
    NAME,
    NUMBER,
    OF_A_LOGGER,
    PARTS,
    SCOPES,
    UNITS,
    Line,
    Value,
    Words,
    as_float,
    has_part,
    plain,
)

_LONGEST = 400  # characters of a heading, or of a row
_BARS = "|│┃"
_NAMED_CELL = re.compile(rf"\s*[{_BARS}]\s*({NAME}(?: {NAME}){{0,5}})\s*[{_BARS}]\s*({NUMBER})?\s*[{_BARS}]\s*", re.I)
_BETWEEN_CELLS = re.compile(rf"[\s,;{_BARS}]+")
_BETWEEN_LONG_NAMES = re.compile(rf"\s\s+|[\t,;{_BARS}]")
_NAME, _NUMBER = re.compile(rf"{NAME}(?: {NAME})*"), re.compile(NUMBER, re.IGNORECASE)
_BEFORE_MESSAGE = re.compile("|".join(OF_A_LOGGER))
_OTHER_CELL = re.compile(r"[\d:./%]+s?|None|-+")  # a time, a count of a total, or no value
_IN_HEADINGS = FILLER | AFTER_PARTS | {"scores", "performance", "phase", "model", "error"}
_BATCH = re.compile(r"\[ *\d+ */ *\d+ *(?:\( *\d+%\))?\](?! *\[)")
_WITH_AVERAGE = re.compile(rf"(?<=[\s:=]){NUMBER}%? ?\( *({NUMBER})%?\)", re.IGNORECASE)
_BEFORE_BATCHES = PARTS | {"batch", "step", "iter", "iteration", "it"}
_SUMMARY = re.compile(r"(?:^|INFO|[]:-]) *\* +(?=[A-Za-z])")


class Tables:
    """Reads rows of a name and a number, and rows under a header that has a counter."""

    def __init__(self) -> None:
        self._columns: Words = []
        self._section: Words = []  # as `rollout/` in Stable-Baselines3's tables

    def values(self, text: str) -> list[Value]:
        if len(text) > _LONGEST:
            return []
        if row := _NAMED_CELL.fullmatch(text):
            if row[2]:
                return [([*([] if "/" in row[1] else self._section), *row[1].split()], as_float(row[2]))]
            self._section = [row[1][:-1]] if row[1].endswith("/") else []
            return []
        self._section = []
        cells = _cells(_BETWEEN_CELLS, text)
        if len(cells) == len(self._columns) and all(_NUMBER.fullmatch(e) or _OTHER_CELL.fullmatch(e) for e in cells):
            cells = [each.partition("/")[0].rstrip("%") for each in cells]
            pairs = zip(self._columns, cells, strict=True)
            return [(name.split(), as_float(cell)) for name, cell in pairs if _NUMBER.fullmatch(cell)]
        names = max(_cells(_BETWEEN_LONG_NAMES, text), cells, key=_is_header)
        if _is_header(names):
            self._columns = names
        return []


class Meters:
    """Rewrites the lines of ImageNet's `AverageMeter` and its many copies: `Test: [20/50] Loss 0.9 (0.7)`.

    The value that counts is the average so far, in brackets. A line such as `* Acc@1 76.1` sums up the last pass.
    """

    def __init__(self) -> None:
        self._part = ""
        self.is_evaluating = self.is_summary = False  # of the last line

    def rewritten(self, text: str) -> str:
        self.is_evaluating = self.is_summary = False
        if len(text) > 2 * _LONGEST:
            return text
        if (batch := _BATCH.search(text)) and _WITH_AVERAGE.search(text, batch.end()):
            return self._averages(text, batch)
        if self._part and (summary := _SUMMARY.search(text)):
            self.is_summary = True
            return f"{self._part}: {text[summary.end() :]}"
        return text

    def _averages(self, text: str, batch: re.Match[str]) -> str:
        """Leave a line such as `Fold [2/5] acc 0.9 (0.01)`, which counts no batches and has a deviation in brackets."""
        start, words = text[: batch.start()], _words_of_message(text[: batch.start()])
        is_counted = bool(re.search(r"\d\W*$", start))  # as in `Epoch: [3][20/50]`
        if not words or not (words[-1] in _BEFORE_BATCHES or (is_counted and UNITS.get(words[-1]) == "epoch")):
            return text
        self._part = next((each for each in words if each in PARTS), "train" if words == ["epoch"] else "")
        self.is_evaluating = bool(self._part) and not self._part.startswith("train")
        counter = batch[0] if words[-1] in UNITS and not is_counted else ""
        return f"{start}{counter} | {self._part}: " + _WITH_AVERAGE.sub(r"\1", text[batch.end() :])


def _words_of_message(text: str) -> Words:
    return re.findall(r"[^\W\d_]+", _BEFORE_MESSAGE.split(text)[-1].lower())


def _cells(separator: re.Pattern[str], text: str) -> list[str]:
    return [each.strip() for each in separator.split(text) if each.strip()]


def _is_header(names: list[str]) -> bool:
    is_counted = len(names) > 1 and plain(names[0]) in UNITS
    return is_counted and all(_NAME.fullmatch(each) and not _NUMBER.fullmatch(each) for each in names)


def heading_in(text: str) -> Words:
    """Return the scope that a line such as `== Test results ==` opens."""
    if len(text) > _LONGEST or _NAMED_CELL.fullmatch(text):
        return []
    words = _words_of_message(text)
    is_heading = all(each in SCOPES or each in _IN_HEADINGS or each in UNITS for each in words)
    return [each for each in words if each in SCOPES] if is_heading else []


class Heading:
    """Holds for the lines below it, until one seems to belong to what came before."""

    def __init__(self, words: Words) -> None:
        self._words, self._seen = words, set[tuple[str, ...]]()
        self._has_usual_names = False

    def applied_to(self, line: Line, has_usual_names: bool) -> list[Value]:
        """Usual names have come under no heading. They end one, unless its first line had such names too."""
        if not self._words:
            return line.values
        if not self._seen:
            self._has_usual_names = has_usual_names
        is_usual_again = has_usual_names and not self._has_usual_names
        is_labelled = has_part(self._words) and any(has_part(words) for words, _ in line.values)
        if line.counters or line.names & self._seen or is_usual_again or is_labelled:
            self._words = []
        self._seen |= line.names
        return [([*(each for each in self._words if each not in words), *words], value) for words, value in line.values]
