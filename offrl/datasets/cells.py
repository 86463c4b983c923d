"""A table's cells as numbers or as labels. An empty cell becomes NaN."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offrl.core.buffer import Array
from offrl.core.errors import UserError

_WORDS = {
    "1": "true|t|yes|y",
    "0": "false|f|no|n",
    "nan": "|na|n/a|#n/a|null|none|nan|<na>|-|\\?",
}
_SAMPLE = 2000
_ACCOUNTANTS_NEGATIVE = r"^(?:\(([\d.,]*\d)\)|([\d.,]*\d)-)$"  # (1.5) or 1.5-
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
# Also with a currency or a unit: such a column is refused, not taken for categories.
_NUMERIC = r"^([-+−$€£¥ ]*[\d.,]*\d[\d.,'’ \x{a0}\x{202f}]*(e[-+]?\d+)?[-%$€£¥]?"
_NUMERIC += r"|[-+−]?\d+[.,]\d+ ?[^\d\s]{1,8}"
_NUMERIC += r"|[\[(](np\.\w+\(|[-+\d.,e\s()\[\]]|true|false|nan)*[\])]|(array|tensor)\(.*)$"


class CellError(Exception):
    def __init__(self, row: Any, problem: str) -> None:
        super().__init__(problem)
        self.row = int(row)


def _grouped(mark: str) -> str:
    """A number whose thousands are set off with this mark."""
    return rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+"


def decimal_mark(cells: list[str]) -> str:
    """Decided by cells that can be read in only one way."""
    sure = {
        mark
        for cell in cells
        for mark in ".,"
        if re.fullmatch(rf"[-+−]?[\d.,\s'’]*[{mark}]\d+([eE][-+]?\d+)?", cell)
        and not re.fullmatch(_grouped(mark), cell)
    }
    unsure = next((cell for cell in cells if re.fullmatch(_grouped(","), cell)), None)
    if unsure and not sure:
        raise UserError(
            f"'{unsure}' may have a decimal comma or a thousands separator; "
            "say which mark is decimal with `decimal: ','` or `decimal: '.'`"
        )
    return "," if sure == {","} else "."


def is_text(column: pa.Array) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def _has_lists(column: pa.Array) -> bool:
    opens = pc.match_substring_regex(column, r"^(\[|\(|array\(|tensor\()")
    return pc.any(
        pc.and_not(opens, pc.match_substring_regex(column, _ACCOUNTANTS_NEGATIVE))
    ).as_py()


def share_of_numbers(cells: pa.Array, weights: Array | None = None) -> float:
    """Of text cells, the share that are written with digits or as a list, those for gaps aside."""
    text = pc.utf8_lower(cells.fill_null(""))
    gaps, numeric = (
        pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)
        for pattern in (f"^({_WORDS['nan']})$", _NUMERIC)
    )
    weights = np.ones(len(cells)) if weights is None else weights
    return weights[numeric].sum() / max(weights[~gaps].sum(), 1)


def as_labels(column: pa.Array) -> pa.Array:
    """As text without spaces around it. An empty cell is null."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.equal(text, ""), None, text)


def label_key(label: object) -> str:
    """Two spellings with one key are one label."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", " ".join(str(label).casefold().split()))


def to_numbers(column: pa.Array, dtype: Any, mark: str, shape: tuple[int, ...] | None) -> Array:
    """[rows], or [rows, width] for lists. `shape` is that of the column's earlier rows."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return to_numbers(column.dictionary_decode(), dtype, mark, shape)
    if is_text(column):
        column = column.fill_null("")
        if shape or _has_lists(pc.utf8_ltrim_whitespace(column[:_SAMPLE])):
            return _from_lists(_split_lists(column), dtype, ".", shape)
        column = _from_text(column, mark)
    elif isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return _from_lists(column, dtype, mark, shape)
    elif not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)):
        raise CellError(0, f"holds {kind}, not numbers; pickled values are never loaded")
    elif pa.types.is_boolean(kind):
        column = column.cast(pa.uint8())
    elif pa.types.is_temporal(kind):
        column = column.view(pa.int64() if kind.bit_width == 64 else pa.int32())
    return column.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)


def _from_text(column: pa.Array, mark: str) -> pa.Array:
    other = "." if mark == "," else ","
    if mark == "." or not pc.any(pc.match_substring(column, other)).as_py():
        try:
            return (column if mark == "." else pc.replace_substring(column, ",", ".")).cast(
                pa.float64()
            )
        except pa.ArrowInvalid:
            pass  # some cell is empty, a word, or wrong
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim(column, ' "')), "−", "-")
    text = pc.replace_substring_regex(text, _ACCOUNTANTS_NEGATIVE, r"-\1\2")
    text = pc.replace_substring_regex(text, r"(\d)[\x{a0}\x{202f}'’](\d{3})", r"\1\2")  # 1'000
    grouped = pc.match_substring_regex(text, rf"^{_grouped(other)}([{mark}]\d*)?$")
    text = pc.if_else(grouped, pc.replace_substring(text, other, ""), text)
    stray = pc.match_substring(text, other)
    text = pc.replace_substring(text, mark, ".")
    for number, words in _WORDS.items():
        text = pc.if_else(pc.match_substring_regex(text, f"^({words})$"), number, text)
    wrong = pc.or_(stray, pc.invert(pc.match_substring_regex(text, _NUMBER)))
    if (row := pc.index(wrong, True).as_py()) >= 0:
        hint = f" with the decimal mark '{mark}'; set `decimal`" if stray[row].as_py() else ""
        raise CellError(row, f"{column[row].as_py()[:40]!r} is not a number{hint}")
    return text.cast(pa.float64())


def _split_lists(column: pa.Array) -> pa.Array:
    """From what `str` or `repr` makes of a list, a tuple, an array or a tensor."""
    clutter = r"(dtype|device|shape)=(\([^)]*\)|[^,)]*)|(np\.\w+|array|tensor)\(|[\[\](),;]"
    inner = pc.utf8_trim_whitespace(pc.replace_substring_regex(column, clutter, " "))
    return pc.utf8_split_whitespace(pc.if_else(pc.equal(inner, ""), None, inner))


def _from_lists(column: pa.Array, dtype: Any, mark: str, shape: tuple[int, ...] | None) -> Array:
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    rows = np.flatnonzero(lengths)
    width = shape[0] if shape else int(lengths[rows[0]]) if len(rows) else 1
    if len(ragged := rows[lengths[rows] != width]):
        raise CellError(
            ragged[0], f"has {lengths[ragged[0]]} values where earlier rows have {width}"
        )
    try:
        values = to_numbers(column.flatten(), dtype, mark, shape[1:] if shape else None)
    except CellError as error:
        raise CellError(rows[error.row // width], str(error)) from None
    values = values.reshape(len(rows), width, *values.shape[1:])
    if len(rows) == len(column):
        return values
    filled = np.full((len(column), *values.shape[1:]), np.nan, dtype)
    filled[rows] = values
    return filled
