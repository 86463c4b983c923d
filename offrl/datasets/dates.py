"""A time column, as seconds or in its own numbers."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from offrl.core.buffer import Array
from offrl.datasets.cells import as_labels

_DAY_AND_MONTH = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d{2})\b,?"


def to_seconds(column: pa.Array, day_first: bool) -> Array:
    """NaN where a cell is no date. A time without a zone is taken as it stands."""
    if pa.types.is_temporal(column.type) and not pa.types.is_time(column.type):
        unit = pa.duration("us") if pa.types.is_duration(column.type) else pa.timestamp("us")
        return column.cast(unit, safe=False).cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    text = as_labels(column)
    for zone in (None, "UTC"):
        try:
            return to_seconds(text.cast(pa.timestamp("ns", zone)), day_first)
        except pa.ArrowInvalid:
            pass  # it is not all in ISO 8601
    cells = text.dictionary_encode()
    spelled = pc.replace_substring_regex(
        cells.dictionary, _DAY_AND_MONTH, r"<\3>-\2-\1" if day_first else r"<\3>-\1-\2"
    )
    for year, full in ((r"<([0-6]\d)>", r"20\1"), (r"<(\d\d)>", r"19\1"), (r"<(\d{4})>", r"\1")):
        spelled = pc.replace_substring_regex(spelled, year, full)
    # pandas would read 2025-13-01 as the 13th of January.
    spelled = pc.replace_substring_regex(spelled, r"^\d{4}-(1[3-9]|[2-9]\d)-.*", "none").to_pandas()
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(
            spelled, errors="coerce", utc=True
        )  # all like the first, which is quick
        rest = pd.to_datetime(spelled[dates.isna()], errors="coerce", utc=True, format="mixed")
    seconds = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    seconds[rest.index] = (rest - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return np.append(seconds, np.nan)[cells.indices.fill_null(-1).to_numpy()]


def could_swap_day_and_month(column: pa.Array) -> bool:
    """As in 01/02/2024. With dots, the day always comes first."""
    return bool(pc.any(pc.match_substring_regex(column, r"^\d{1,2}[/-]\d{1,2}[/-]\d{2}")).as_py())


def from_compact(numbers: Array) -> Array | None:
    """Seconds, if the numbers are dates such as 20240131."""
    if not ((numbers >= 19_000_101) & (numbers <= 21_001_231) & (numbers % 1 == 0)).all():
        return None
    seconds = to_seconds(pa.array(numbers.astype(np.int64)), day_first=False)
    return None if np.isnan(seconds).any() else seconds
