"""Numbers as people write them. A whole column is parsed with one decimal mark, which is never guessed."""

import math
import re
import unicodedata
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import NamedTuple

import numpy as np

from bayesbandit._utils.option_names import format_option
from bayesbandit._utils.typing import Floats
from bayesbandit.errors import InputError
from bayesbandit.tables.table import Column, Encoding

BOOLEAN_WORDS = {"yes": 1.0, "y": 1.0, "true": 1.0, "t": 1.0, "no": 0.0, "n": 0.0, "false": 0.0, "f": 0.0}
MISSING_VALUES = frozenset(["NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "<NA>", "\\N"])
"""How R, SQL and pandas write a blank."""
DECIMAL_MARKS = (".", ",")
MIN_THREE_DECIMAL_CELLS = 5
"""In a comma-separated file, this many distinct cells like 12.034, and no others, imply a decimal point."""
MAX_NUMBER_LENGTH = 400

_PLAIN_NUMBER = re.compile(r"-?\d{1,99}(\.(?:\d\d?|\d{4,99}))?", re.ASCII)
_UNIT = r"[^\w\s.,'()+-]|(?:US|[ACR])\$|USD|EUR|GBP|CHF|JPY|kr|zł"
_NUMBER = re.compile(rf"([+-]?) ?({_UNIT})? ?([+-]?)([\d.,' ]*\d[.,]?)([eE][+-]?\d+)? ?({_UNIT})?", re.ASCII)
_ACCOUNTING_NEGATIVE = re.compile(rf"({_UNIT})? *\((.*)\) *({_UNIT})?", re.ASCII)
_ASCII_PUNCTUATION = {0x2212: "-", 0x2013: "-", 0x2019: "'"}


def _compile_digit_pattern(decimal_mark: str, group_mark: str) -> re.Pattern[str]:
    """Match digits that are ungrouped, grouped in threes, or grouped in twos as in India."""
    threes = rf"[1-9]\d{{0,2}}(?P<by>[{group_mark}' ])(?:\d{{3}}(?P=by))*\d{{3}}"
    twos = rf"[1-9]\d?(?:[{group_mark}]\d\d)+[{group_mark}]\d{{3}}"
    return re.compile(rf"(?:\d*|{threes}|{twos})(?:[{decimal_mark}]\d*)?")


_DIGIT_PATTERNS = {".": _compile_digit_pattern(".", ","), ",": _compile_digit_pattern(",", ".")}


class ParsedCell(NamedTuple):
    """A cell's value under each decimal mark; NaN where the mark is impossible."""

    with_point: float
    with_comma: float
    unit: str = ""


class ParsedColumn(NamedTuple):
    cell_numbers: Floats
    """The value of each distinct cell; NaN for a blank."""
    unit: str
    """A currency, "%" or "". A percentage keeps its face value."""
    decimal_mark: str


def parse_cell(cell: object) -> ParsedCell | None:
    """Return the cell as a number, or None if it is not one."""
    if isinstance(cell, str) and (match := _PLAIN_NUMBER.fullmatch(cell)):  # the common case, many times faster
        return ParsedCell(float(cell), math.nan if match[1] else float(cell))
    if isinstance(cell, Real | Decimal | np.bool_):
        return ParsedCell(float(cell), float(cell)) if math.isfinite(cell) else None
    return _parse_formatted_number(str(cell))


@lru_cache(maxsize=4096)
def _parse_formatted_number(text: str) -> ParsedCell | None:
    text = unicodedata.normalize("NFKC", text).strip().translate(_ASCII_PUNCTUATION)
    if (boolean := BOOLEAN_WORDS.get(text.casefold())) is not None:
        return ParsedCell(boolean, boolean)
    if len(text) > MAX_NUMBER_LENGTH:
        return None
    symbol = text.replace("-", "", 1).strip()
    if len(symbol) == 1 and "-" in text and unicodedata.category(symbol) == "Sc":
        return ParsedCell(0.0, 0.0, symbol)  # the accounting format's zero, "$ -"
    sign = ""
    if negative := _ACCOUNTING_NEGATIVE.fullmatch(text):
        text = "".join(part.strip() for part in negative.groups(""))
        sign = "-"
    if not (match := _NUMBER.fullmatch(text)):
        return None
    outer_sign, prefix, inner_sign, digits, exponent, suffix = match.groups("")
    unit = prefix + suffix
    sign += outer_sign + inner_sign
    is_unknown_symbol = len(unit) == 1 and unit != "%" and unicodedata.category(unit) != "Sc"
    if len(sign) > 1 or (prefix and suffix) or is_unknown_symbol:
        return None

    def parse_digits(mark: str) -> float:
        ungrouped = re.sub(rf"[^\d{mark}]", "", digits)
        is_grouped_mantissa = bool(exponent) and ungrouped != digits  # 2.375E+03 has no thousands separator
        if is_grouped_mantissa or not _DIGIT_PATTERNS[mark].fullmatch(digits):
            return math.nan
        return float(sign + ungrouped.replace(",", ".") + exponent)

    parsed = ParsedCell(parse_digits("."), parse_digits(","), unit)
    return parsed if math.isfinite(parsed.with_point) or math.isfinite(parsed.with_comma) else None


def replace_missing_values(column: Column) -> Column:
    """Return the column with "NA", "NULL" and the like as blanks."""
    is_missing = np.array([cell in MISSING_VALUES for cell in column.cells], bool)
    return replace(column, cells=np.where(is_missing, "", column.cells)) if is_missing.any() else column


def parse_leniently(column: Column, *, is_count: bool = False) -> Floats:
    """Return each row's number for a heuristic: NaN where there is none, and a likely reading where it is ambiguous."""
    parsed_cells = [parse_cell(cell) or ParsedCell(math.nan, math.nan) for cell in column.cells]
    readings = np.array([parsed[:2] for parsed in parsed_cells]).reshape(-1, 2)
    if is_count:  # 12.034 and 12,034 are both thousands
        return column.expand_numbers(np.fmax(readings[:, 0], readings[:, 1]))
    return column.expand_numbers(readings[:, int(np.isnan(readings).sum(axis=0).argmin())])


def parse_column(column: Column, decimal: str | None, separator: str | None, *, is_count: bool = False) -> ParsedColumn:
    """Parse each distinct cell, or raise InputError for one that is not a number or is ambiguous."""
    readings = np.full((len(column.cells), len(DECIMAL_MARKS)), np.nan)
    cell_index_by_unit: dict[str, int] = {}
    invalid = np.zeros(len(column.cells), bool)
    for index, cell in enumerate(column.cells.tolist()):
        if parsed := parse_cell(cell):
            readings[index] = parsed[:2]
            if parsed.with_point != 0:
                cell_index_by_unit.setdefault(parsed.unit, index)
        else:
            invalid[index] = cell != ""
    if invalid.any():
        raise _make_not_a_number_error(column, int(column.find_rows(invalid).argmax()), is_count)
    if "%" not in cell_index_by_unit:
        cell_index_by_unit.pop("", None)  # a currency is often written on some rows only
    if len(cell_index_by_unit) > 1:
        first_row, second_row = sorted(map(column.find_first_row, cell_index_by_unit.values()))[:2]
        cells = f"{column.get_cell(second_row)!r} and {column.get_cell(first_row)!r}"
        raise column.make_error(second_row, f"{cells} are in different units. Convert them to one.")
    if "%" in cell_index_by_unit:  # 10.125% is not ten thousand percent
        readings[(np.abs(readings) >= 1000) & (np.abs(readings[:, ::-1]) < 1000)] = np.nan
    mark_index = _select_decimal_mark(column, readings, decimal, separator, is_count)
    return ParsedColumn(readings[:, mark_index], next(iter(cell_index_by_unit), ""), DECIMAL_MARKS[mark_index])


def _make_not_a_number_error(column: Column, row_index: int, is_count: bool) -> InputError:
    text = str(column.get_cell(row_index))
    fix = "Correct it or remove the row."
    if not is_count and not any(map(parse_cell, column.cells)):
        fix = f"For a text outcome, name the label that counts as 1 with {format_option('success')}."
    if not text.isascii():
        fix += f" If it is garbled, pass {format_option('encoding')}."
    return column.make_error(row_index, f"{text[:60]!r} is not a number. {fix}")


def _select_decimal_mark(
    column: Column, readings: Floats, decimal: str | None, separator: str | None, is_count: bool
) -> int:
    """Return the index in DECIMAL_MARKS of the one mark that every cell allows."""
    excludes_mark = np.isnan(readings) & ~np.isnan(readings[:, ::-1])
    required_mark = "." if column.encoding is Encoding.NUMBER else decimal
    candidates = [
        index
        for index, mark in enumerate(DECIMAL_MARKS)
        if required_mark in (None, mark) and not excludes_mark[:, index].any()
    ]
    if not candidates:
        index = DECIMAL_MARKS.index(required_mark) if required_mark else int(excludes_mark.sum(axis=0).argmin())
        row_index = int(column.find_rows(excludes_mark[:, index]).argmax())
        reason = f"{format_option('decimal')} gives" if decimal else "other cells have"
        cause = f"{column.get_cell(row_index)!r} cannot have the decimal mark {DECIMAL_MARKS[index]!r} that {reason}."
        raise column.make_error(row_index, cause)
    is_ambiguous = np.abs(readings[:, 0] - readings[:, 1]) > 0
    if len(candidates) == 1 or not is_ambiguous.any():
        return candidates[0]
    # The remaining cells are like 1,234 or 12.034. Where commas separate the cells, the decimal mark is rarely a comma.
    if (np.abs(readings[is_ambiguous, 0]) > np.abs(readings[is_ambiguous, 1])).all():
        if is_count or separator == ",":
            return 0
    elif separator == "," and not is_count:
        nonzero_count = int(np.count_nonzero(np.abs(readings[:, 0]) > 0))
        if is_ambiguous.sum() >= max(MIN_THREE_DECIMAL_CELLS, nonzero_count):
            return 0
    row_index = int(column.find_rows(is_ambiguous).argmax())
    with_point, with_comma = readings[column.codes[row_index]]
    raise column.make_error(
        row_index,
        f"{column.get_cell(row_index)!r} is ambiguous. Pass {format_option('decimal', '.')} to read it as "
        f"{with_point:.12g}, or {format_option('decimal', ',')} to read it as {with_comma:.12g}.",
    )
