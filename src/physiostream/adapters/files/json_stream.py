"""Cut a JSON file into its values without holding it in memory."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from physiostream.adapters.errors import UserError
from physiostream.adapters.files.source import Source

MAX_VALUE_CHARACTERS = 2**28
"""This limits one document, such as a FHIR Bundle. JSON Lines and arrays may be any length."""

_PIECE = 2**20
_BETWEEN = re.compile(r"[\s,\[\]]*")
_DECODER = json.JSONDecoder()


def is_json(source: Source) -> bool:
    """Return whether the file is JSON, going by its name or its first characters."""
    opening = source.opening.lstrip()
    by_name = source.name.lower().endswith((".json", ".jsonl", ".ndjson"))
    return not source.is_workbook and (by_name or re.match(r'\{|\[\s*[\[\]{"]', opening) is not None)


def has_one_value_a_line(source: Source) -> bool:
    """Return whether the file is JSON Lines: one of its first lines is a whole, unindented object.

    Any of those lines will do, so that a broken first line is only one bad record.
    """
    lines = [line for line in re.split(r"[\r\n]+", source.opening, maxsplit=20)[:20] if line.strip()]
    if not lines or lines[0].lstrip().startswith("["):
        return False
    for index, line in enumerate(lines):
        with suppress(ValueError, RecursionError):
            if (index == 0 or line.startswith("{")) and isinstance(json.loads(line), dict):
                return True
    return False


def lines(source: Source) -> Iterator[str]:
    """Yield the file's lines one at a time."""
    return chain.from_iterable(source.lines())


def values(source: Source) -> Iterator[str]:
    """Yield the text of each top-level value, and of each item of a top-level array."""
    text, start, line, depth = "", 0, 1, 0
    with source.text() as file:
        while True:
            gap = _BETWEEN.match(text, start)
            assert gap is not None
            depth += gap[0].count("[") - gap[0].count("]")
            start = gap.end()
            try:
                _, end = _DECODER.raw_decode(text, start)
                yield text[start:end]
                start = end
                continue
            except json.JSONDecodeError as error:
                where, fault = line + error.lineno - 1, error.msg
                is_cut_short = len(text) - error.pos < 16 or fault.startswith("Unterminated")
            except (RecursionError, ValueError):
                raise UserError(f"{source.name} is nested too deeply, or holds a number that is too long") from None
            if len(text) - start > MAX_VALUE_CHARACTERS:
                raise UserError(f"{source.name} holds a value of over {MAX_VALUE_CHARACTERS >> 20} MB; split it")
            more = file.read(max(_PIECE, len(text) - start)) if is_cut_short else ""
            if not more:
                break
            line += text.count("\n", 0, start)
            text, start, source.position = text[start:] + more, 0, file.buffer.tell()
    if start < len(text):
        raise UserError(f"{source.name}, line {where}: this is not JSON: {fault}")
    if depth:
        raise UserError(f"{source.name}: the JSON array is not closed; was the file cut short?")
