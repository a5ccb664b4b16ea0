"""Know an event by its content, where ids and file names cannot tell.

Splits and files of predictions rest on these hashes, so they must never change.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from neptune.events.columns import numeric_column, vectors
from neptune.events.events import Events
from neptune.events.frames import DIRECTION_LABELS
from neptune.events.ragged import reduce_events
from neptune.events.splitmix import splitmix64
from neptune.events.splits import keys_of_hashes
from neptune.events.store import EventStore

CHECKSUM = "source_checksum"
"""The column of predictions that says which event each row was made for."""
_INTERACTION = ("energy", "vertex_x", "vertex_y", "vertex_z")
_TRUTH = (*DIRECTION_LABELS, *_INTERACTION)
_PIECE_HITS = 1 << 14
"""So many hits stay in the processor's cache."""
_HALF_BITS = 24
"""A checksum has so many bits for the truth and for the hits, which makes at most the 15 digits of a spreadsheet."""
_ROUNDED_TO = 10**6
"""A spreadsheet that saves a checksum as 2.10872E+14 has lost it, which is no sign of another event."""


def _hit_hashes(events: Events) -> np.ndarray:
    bits = np.zeros(len(events.t), dtype=np.uint32)
    for start in range(0, len(bits), _PIECE_HITS):
        piece = bits[rows := slice(start, start + _PIECE_HITS)]
        for column in (events.x, events.y, events.z, events.t, events.charge):
            piece ^= (column[rows] + np.float32(0)).view(np.uint32)  # Adding zero turns -0 into 0.
            piece *= np.uint32(0x9E3779B1)
            piece ^= piece >> np.uint32(15)
    return splitmix64(reduce_events(np.add, bits, events.offsets).astype(np.uint64), 0)


def _numbers(labels: pa.Table, names: Sequence[str]) -> np.ndarray:
    """(B, names) float32, which is all that some formats keep. NaN where a label is missing or no number."""
    numeric = [f.name for f in labels.schema if pa.types.is_floating(f.type) or pa.types.is_integer(f.type)]
    with np.errstate(over="ignore"):
        return vectors(labels.select(numeric), names).astype(np.float32)


def _row_hashes(values: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(values), dtype=np.uint64)
    for column in values.T:
        hashes = splitmix64(hashes ^ (np.nan_to_num(column) + np.float32(0)).view(np.uint32), 0)
    return hashes


def content_keys(events: Events) -> np.ndarray:
    """(B,) split keys for events without ids: from the true interaction if it is known, else from the hits.

    The truth goes first because it stays the same when the particle is simulated again, or given noise.
    """
    values = _numbers(events.label_table(), (*_INTERACTION, "dir_z"))
    is_known = np.isfinite(values[:, :-1]).all(axis=1)
    values[:, -1] = np.abs(values[:, -1])  # No convention of angles changes this much of the direction.
    hashes = _row_hashes(values)
    return keys_of_hashes(hashes if is_known.all() else np.where(is_known, hashes, _hit_hashes(events)))


def _half(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(64 - _HALF_BITS)).astype(np.int64)


def _truth_half(labels: pa.Table) -> np.ndarray:
    """Zero for an event without a true direction."""
    values = _numbers(labels, _TRUTH)
    is_known = np.isfinite(values[:, : len(DIRECTION_LABELS)]).all(axis=1)
    return np.where(is_known, np.maximum(_half(_row_hashes(values)), 1), 0)


def event_checksums(events: Events) -> np.ndarray:
    """(B,) int64 values for `CHECKSUM`."""
    return _truth_half(events.label_table()) << _HALF_BITS | _half(_hit_hashes(events))


def other_events(data: Events | EventStore, checksums: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """(B,) bool, which of the checksums, one for each event of `data`, were made for another event. Nulls pass.

    An event is the same if its truth is, as in a noisy copy, or if its hits are, as when labels were added later.
    """
    theirs = np.nan_to_num(numeric_column(pa.table({CHECKSUM: checksums}), CHECKSUM, len(data))).astype(np.int64)
    is_given = theirs % _ROUNDED_TO != 0
    truth = _truth_half(data.labels(_TRUTH) if isinstance(data, EventStore) else data.label_table())
    is_other = is_given & ((truth == 0) | (truth != theirs >> _HALF_BITS))
    if is_other.any():
        chunks = data.select(is_other).chunks() if isinstance(data, EventStore) else [data[is_other]]
        hits = np.concatenate([_half(_hit_hashes(chunk)) for chunk in chunks])
        is_other[is_other] = hits != theirs[is_other] % (1 << _HALF_BITS)
    return is_other
