"""Lists that were saved into a table's cell as text."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_ITEM = re.compile(rf"{QUOTED.pattern}|[-+.\deE]++")
_SPACED = re.compile(rf"\[\s*(?:(?:{_ITEM.pattern})\s*)+\]")


def unprinted(cell: Any) -> Any:
    """The list or mapping that JSON, Python or NumPy prints as this text. Any other cell comes back as it is."""
    if not isinstance(cell, str) or (text := cell.strip())[:1] + text[-1:] not in ("[]", "{}"):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if _SPACED.fullmatch(text):  # NumPy writes no commas, so Python would join the strings
        text = f"[{', '.join(_ITEM.findall(text))}]"
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return cell
