"""The fixed splits. An event keeps its split for life, through every renumbering and every copy."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from neptune.events.splitmix import splitmix64

SPLITS = ("train", "validation", "test")
SPLIT_KEY = "source_split_key"
"""The int64 label that decides an event's split. Where it is absent or null, `event_id` does."""
_DROPPED_BITS = 15
"""A key that is made up has at most 15 digits, and so survives a float64 and a spreadsheet."""


def split_keys(labels: pa.Table) -> np.ndarray:
    """(B,) int64, from a table of `event_id` and, if the events have it, `SPLIT_KEY`."""
    if SPLIT_KEY not in labels.column_names:
        return labels["event_id"].to_numpy()
    return pc.coalesce(labels[SPLIT_KEY].cast(pa.int64(), safe=False), labels["event_id"]).to_numpy()


def split_index(events: pa.Table | np.ndarray) -> np.ndarray:
    """(B,) int8 places in `SPLITS`, in the ratio 8:1:1, from the events' labels or from their `split_keys`."""
    keys = split_keys(events) if isinstance(events, pa.Table) else np.atleast_1d(np.asarray(events, dtype=np.int64))
    # Hashed, so that ids with a pattern still spread evenly.
    mixed = splitmix64(keys.astype(np.uint64), 0)
    return np.maximum((mixed % np.uint64(10)).astype(np.int8) - 7, 0)


def split_of(events: pa.Table | np.ndarray) -> np.ndarray:
    """(B,) "train", "validation" or "test"; see `split_index`."""
    return np.array(SPLITS)[split_index(events)]


def keys_of_hashes(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(_DROPPED_BITS)).astype(np.int64)


def keys_of_ids(ids: np.ndarray) -> np.ndarray:
    """(B,) int64 for a file's own ids. A number is its own key, also in a file whose other ids are text."""
    if ids.dtype.kind == "i":
        return ids.astype(np.int64)
    return np.array([_key_of_text(str(text)) for text in ids], dtype=np.int64)


def _key_of_text(text: str) -> int:
    if re.fullmatch(r"-?[0-9]{1,19}", text) and abs(int(text)) < 2**63:
        return int(text)
    return xxh3_64_intdigest(text.encode()) >> _DROPPED_BITS
