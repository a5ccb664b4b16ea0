"""Matching rows of sensors, and finding strings and modules where a file gives only positions. Axes: S sensors."""

import numba
import numpy as np

from neptune.events.icecube import distance_to_strings, string_positions

SMALLEST_ARRAY_M, LARGEST_ARRAY_M = 4.0, 12_000.0
"""No telescope is smaller or larger. Gen2, the largest, is 3.5 km across, and a line of ORCA is 16,000 cm long."""
_STRING_RADIUS_M = 3.0
_MOST_PLACES = 100_000
"""Sensors on more square metres than this do not stand on strings."""
_MODULE_SIZE_M = 0.8
"""The PMTs of a D-Egg, the longest module, are 0.5 m apart. The closest modules, the Upgrade's, are over 2 m apart."""


@numba.njit(cache=True, nogil=True)
def distinct_rows(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hash (K, N) int32 keys. Returns where each distinct key first occurs, and the (N,) number of each key."""
    width, count = keys.shape
    bits = 4
    while 1 << bits < 2 * count:
        bits += 1
    slots = np.zeros(1 << bits, dtype=np.int32)  # A key's number plus one.
    seen = np.empty((count, width), dtype=np.int32)
    first = np.empty(count, dtype=np.int64)
    inverse = np.empty(count, dtype=np.int32)
    found = 0
    for row in range(count):
        mixed = np.uint64(0)
        for k in range(width):
            mixed = (mixed + np.uint64(np.uint32(keys[k, row]))) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(mixed >> np.uint64(64 - bits))
        number = slots[slot] - 1
        while number >= 0:
            differences = 0
            for k in range(width):
                differences |= seen[number, k] ^ keys[k, row]
            if differences == 0:
                break
            slot = (slot + 1) & (len(slots) - 1)
            number = slots[slot] - 1
        if number < 0:
            number, slots[slot], first[found] = found, found + 1, row
            for k in range(width):
                seen[found, k] = keys[k, row]
            found += 1
        inverse[row] = number
    return first[:found], inverse


def row_keys(*columns: np.ndarray) -> np.ndarray:
    """(K, N) int32 words that are equal where the columns are. Floats count as float32, and -0 as 0."""
    words = [(c.astype(np.float32) + np.float32(0)).view(np.int32) if c.dtype.kind == "f" else c for c in columns]
    return np.array(words, dtype=np.int32)


def find_rows(table: list[np.ndarray], wanted: list[np.ndarray]) -> np.ndarray:
    """For each row of the `wanted` integer columns, the first equal row of `table`, or -1."""
    first, inverse = distinct_rows(np.concatenate([row_keys(*table), row_keys(*wanted)], axis=1))
    return np.where(first < len(table[0]), first, -1)[inverse[len(table[0]) :]]


def strings_from_positions(positions: np.ndarray) -> np.ndarray:
    """(S,) string numbers from 1: sensors within a few metres of each other, seen from above, share one."""
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    x, y = positions[:, :2].round().T
    first, cell = distinct_rows(row_keys(x, y))
    if len(first) > _MOST_PLACES:
        return cell.astype(np.int64) + 1
    order = np.lexsort((y[first], x[first]))
    tree = KDTree(np.column_stack([x, y])[first[order]], balanced_tree=False, compact_nodes=False)
    pairs = tree.query_pairs(_STRING_RADIUS_M, output_type="ndarray")
    links = coo_array((np.ones(len(pairs), dtype=bool), pairs.T), shape=(len(first), len(first)))
    string = np.empty(len(first), dtype=np.int64)
    string[order] = csgraph.connected_components(links, directed=False)[1] + 1
    return string[cell]


def rank_in_group(group: np.ndarray, key: np.ndarray) -> np.ndarray:
    """(S,) each row's place in its group by ascending `key`, from 1."""
    order = np.lexsort((key, group))
    rank = np.empty(len(order), dtype=np.int64)
    rank[order] = np.arange(1, len(order) + 1) - np.searchsorted(group[order], group[order])
    return rank


def modules_from_positions(positions: np.ndarray, string: np.ndarray, key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(S,) module numbers from 1, by ascending `key` within each string, and (S,) PMT numbers from 0, by row.

    The sensors of a string that fit into one glass housing, with none close above or below, are one module.
    """
    if not len(positions):
        return string, string
    order = np.lexsort((positions[:, 2], string))
    placed = positions[order]
    starts_group = np.r_[True, (np.diff(string[order]) != 0) | (np.diff(placed[:, 2]) > _MODULE_SIZE_M)]
    starts = np.flatnonzero(starts_group)
    size = (np.maximum.reduceat(placed, starts) - np.minimum.reduceat(placed, starts)).max(axis=1)
    has_moved = np.r_[True, np.diff(placed, axis=0).any(axis=1)]
    starts_module = starts_group | (has_moved & (size > _MODULE_SIZE_M)[np.cumsum(starts_group) - 1])
    starts = np.flatnonzero(starts_module)
    index = np.empty(len(order), dtype=np.int64)
    index[order] = np.cumsum(starts_module) - 1
    module = rank_in_group(string[order[starts]], np.minimum.reduceat(key[order], starts))
    return module[index], rank_in_group(index, np.arange(len(index))) - 1


def on_icecube_strings(positions: np.ndarray) -> bool:
    """Other telescopes borrow IceCube's software, and with it the names of its columns."""
    is_near = distance_to_strings(positions[:: len(positions) // 2000 + 1], string_positions()) < 70
    return not len(positions) or bool(is_near.mean() > 0.9)
