"""Keyset paging: a cursor is the sort key of a page's last row, so concurrent writes shift no other row."""

import math
import reprlib

import numpy as np
from numpy.typing import NDArray

from gaitsdk import validation
from gaitsdk.errors import InvalidArgument
from gaitsdk.validation import IndexArray

DEFAULT_PAGE_SIZE = 100


def select_page(
    keys: NDArray[np.float64], ids: IndexArray, limit: int, cursor: str | None
) -> tuple[IndexArray, str | None]:
    """Return the indices of one page of rows, in descending order of key and then id, and the next cursor.

    Raises:
        InvalidArgument: `limit` is not positive, or `cursor` did not come from this function.
    """
    limit, rows = validation.validate_count(limit, "limit"), np.arange(len(ids))
    if cursor is not None:
        last_key, last_id = _parse_cursor(cursor)
        rows = rows[(keys < last_key) | ((keys == last_key) & (ids < last_id))]
    has_next_page = len(rows) > limit
    if has_next_page:
        rows = rows[keys[rows] >= np.partition(keys[rows], -limit)[-limit]]
    rows = rows[np.lexsort((ids[rows], keys[rows]))[::-1][: min(limit, len(rows))]]
    return rows, f"{float(keys[rows[-1]])!r}_{ids[rows[-1]]}" if has_next_page else None


def _parse_cursor(cursor: str) -> tuple[float, int]:
    try:
        key, last_id = str(cursor).split("_")
        if math.isfinite(float(key)) and abs(int(last_id)) < 2**63:
            return float(key), int(last_id)
    except ValueError:
        pass
    raise InvalidArgument(f"cursor must be the next_cursor of a page, not {reprlib.repr(cursor)}.")
