"""Exact sampling and neighbours on the CPU.

An event is cut into k-d leaves of 64 points, each one vector wide. Sampling and the neighbour search both skip a leaf
whose bounding box is too far to matter. Rounding is monotonic, so the float32 distance to a box never exceeds the
float32 distance to a point in it, and skipping changes no result.

A "distance" here is the int32 bit pattern of a squared float32 distance: it sorts the same and can be bisected.
A "row" counts from the start of its event, and a "slot" is a position in leaf order.
The `candidates` of a neighbour search are four int32 arrays: distances, rows, scratch space, and the sorted rows.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numba
import numpy as np

from neptune.ops.simd import (
    INTERNAL,
    float_bits,
    helper,
    largest,
    load,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    repeat,
    store,
    total,
    where,
)

LEAF = 64
"""Points in a leaf."""
GROUP = 32
"""Boxes or candidates examined at once."""
RANKED = 8
"""Candidates ranked at once, and how many more than k may reach the ranking."""
FEW_LEAVES = 8
"""Up to this many leaves, reading them all is quicker than choosing among them."""
INFINITE = 0x7F800000
"""The distance whose float is infinity: that of padding, and of points whose squares overflow."""
NEVER = 0x7FFFFFFF
"""Above every distance and row."""
TAKEN = -1
"""The gap of a centre: below every distance, so it is neither chosen nor assigned again."""
PADDING = -2
"""The gap of a slot that holds no point."""
WORK_PER_THREAD = 20_000
"""Work that pays for starting a thread, counting 1 for a point and 4 for a centre."""


class Leaves(NamedTuple):
    """One event's points in leaf order, with the working arrays of its searches."""

    coordinates: np.ndarray  # (D, slots) float32; infinite in the padding of the last leaf
    rows: np.ndarray  # (slots,) int32; past the event's end in the padding, which therefore loses every tie
    low: np.ndarray  # (D, boxes) float32 corners; the boxes are padded to whole groups
    high: np.ndarray
    gaps: np.ndarray  # (slots,) int32 distance to the nearest centre so far
    owners: np.ndarray  # (slots,) int32 number of that centre
    per_box: np.ndarray  # (boxes,) int32: the widest gap while sampling, then the distance from a centre


@helper
def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) & -multiple


@helper
def _widest_axis(points: np.ndarray, keys: np.ndarray, start: int, stop: int) -> int:
    """The axis along which a sample of the points in `keys[start:stop]` varies most."""
    stride = (stop - start) // 32
    widest, widest_spread = 0, 0.0
    for axis in range(points.shape[1]):
        first, second = 0.0, 0.0
        for sample in range(32):
            value = np.float64(points[keys[start + sample * stride] & NEVER, axis])
            first += value
            second += value * value
        spread = 32 * second - first * first
        if spread > widest_spread:
            widest, widest_spread = axis, spread
    return widest


@helper
def _partition(keys: np.ndarray, start: int, stop: int, cut: int) -> None:
    """Move the smallest of the distinct `keys[start:stop]` before `cut`: quickselect, with no branch on the data."""
    state = 1
    while start < cut < stop:
        state = (state * 48271) & NEVER  # Scattered pivots keep sorted and periodic input linear.
        size = stop - start
        a, b, c = keys[start + state % size], keys[start + size // 2], keys[start + (state >> 8) % size]
        pivot = max(min(a, b), min(max(a, b), c))
        below = np.uint64(start)  # Unsigned indices spare numba its test for negative ones.
        for index in range(np.uint64(start), np.uint64(stop)):
            key = keys[index]
            keys[index] = keys[below]
            keys[below] = key
            below += np.uint64(key <= pivot)
        split = int(np.int64(below))
        if split == stop:  # The pivot was the largest key: set it aside to make progress.
            for other in range(start, stop):
                if keys[other] == pivot:
                    keys[other], keys[stop - 1] = keys[stop - 1], pivot
            stop -= 1
        elif split <= cut:
            start = split
        else:
            stop = split


@helper
def _sort_into_leaves(points: np.ndarray, point_bits: np.ndarray, keys: np.ndarray) -> None:
    """Reorder `keys`, whose low halves are rows, so that every run of LEAF is a k-d cell."""
    span = LEAF
    while span < len(keys):
        span *= 2
    while span > LEAF:
        for start in range(0, len(keys) - span // 2, span):
            stop = min(start + span, len(keys))
            axis = _widest_axis(points, keys, start, stop)
            for index in range(start, stop):
                row = np.uint32(keys[index])
                bits = np.int64(point_bits[row, axis])
                keys[index] = (bits ^ ((bits >> 31) & NEVER)) << 32 | row  # Negative floats count backwards.
            _partition(keys, start, stop, start + span // 2)
        span //= 2


@numba.njit(**INTERNAL)
def _build_leaves(points: np.ndarray, point_bits: np.ndarray) -> Leaves:
    size, axes = points.shape
    slots = _round_up(size, LEAF)
    boxes = _round_up(slots // LEAF, GROUP)
    keys = np.empty(size, np.int64)
    for row in range(size):
        keys[row] = row
    if slots > FEW_LEAVES * LEAF:
        _sort_into_leaves(points, point_bits, keys)

    coordinates = np.empty((axes, slots), np.float32)
    rows, gaps, owners = np.empty(slots, np.int32), np.empty(slots, np.int32), np.empty(slots, np.int32)
    for slot in range(slots):
        real = slot < size
        rows[slot], gaps[slot], owners[slot] = keys[slot] & NEVER if real else slot, INFINITE if real else PADDING, 0
        for axis in range(axes):
            coordinates[axis, slot] = points[rows[slot], axis] if real else np.inf

    low, high = np.empty((axes, boxes), np.float32), np.empty((axes, boxes), np.float32)
    for axis in range(axes):
        for leaf in range(boxes):
            least, most = np.float32(np.inf), np.float32(-np.inf)
            for slot in range(leaf * LEAF, min((leaf + 1) * LEAF, size)):
                least, most = min(least, coordinates[axis, slot]), max(most, coordinates[axis, slot])
            low[axis, leaf], high[axis, leaf] = least, most
    return Leaves(coordinates, rows, low, high, gaps, owners, np.empty(boxes, np.int32))


@helper
def _point_distances(leaves: Leaves, first: int, center: int) -> Any:
    """Distances from the point in slot `center` to the leaf that starts at slot `first`."""
    squares = repeat(0.0, LEAF)
    for axis in range(len(leaves.coordinates)):
        delta = load(leaves.coordinates, (axis, first), LEAF) - leaves.coordinates[axis, np.uint64(center)]
        squares = squares + delta * delta
    return float_bits(squares)


@helper
def _box_distances(leaves: Leaves, first: int, center: int) -> Any:
    """Distances from the point in slot `center` to the group of boxes that starts at `first`."""
    squares = repeat(0.0, GROUP)
    for axis in range(len(leaves.coordinates)):
        value = leaves.coordinates[axis, np.uint64(center)]
        closest = maximum(load(leaves.low, (axis, first), GROUP), value)
        delta = minimum(closest, load(leaves.high, (axis, first), GROUP)) - value
        squares = squares + delta * delta
    return float_bits(squares)


@helper
def _farthest_slot(leaves: Leaves) -> int:
    """The slot with the widest gap, and among equals the lowest row."""
    widths = repeat(PADDING, GROUP)
    for group in range(0, len(leaves.per_box), GROUP):
        widths = maximum(widths, load(leaves.per_box, group, GROUP))
    widest = largest(widths)
    best_slot, best_row = 0, NEVER
    for group in range(0, len(leaves.per_box), GROUP):
        pending = mask_bits(load(leaves.per_box, group, GROUP) == widest)
        while pending:
            first = (group + lowest_bit(pending)) * LEAF
            pending &= pending - 1
            tied = mask_bits(load(leaves.gaps, first, LEAF) == widest)
            while tied:
                slot = first + lowest_bit(tied)
                tied &= tied - 1
                if leaves.rows[slot] < best_row:
                    best_slot, best_row = slot, leaves.rows[slot]
    return best_slot


@helper
def _sample(leaves: Leaves, tokens: int) -> None:
    """Mark `tokens` slots as TAKEN by farthest point sampling, and leave each slot's nearest centre in `owners`."""
    gaps, owners, widest = leaves.gaps, leaves.owners, leaves.per_box
    for leaf in range(len(widest)):
        widest[leaf] = INFINITE if leaf * LEAF < len(gaps) else PADDING
    for token in range(tokens):
        center = _farthest_slot(leaves)  # All gaps start equal, so the first centre is row 0.
        gaps[center], owners[center] = TAKEN, token
        widest[center // LEAF] = NEVER  # Its leaf is refreshed even if no other gap shrinks.
        for group in range(0, len(widest), GROUP):
            pending = mask_bits(_box_distances(leaves, group, center) < load(widest, group, GROUP))
            while pending:
                leaf = group + lowest_bit(pending)
                pending &= pending - 1
                first = leaf * LEAF
                distances, old = _point_distances(leaves, first, center), load(gaps, first, LEAF)
                store(owners, first, where(distances < old, token, load(owners, first, LEAF)))
                new = minimum(distances, old)
                store(gaps, first, new)
                widest[leaf] = largest(new)


@helper
def _count_up_to(values: np.ndarray, count: int, limit: int) -> int:
    tally = repeat(0, GROUP)
    for first in range(0, count, GROUP):
        tally = tally - where(load(values, first, GROUP) < limit + 1, -1, 0)
    return total(tally)


@helper
def _cutoff(values: np.ndarray, count: int, least: int, most: int, high: int, guess: int) -> tuple[int, int]:
    """Find a limit that `least` to `most` of the first `count` values do not exceed. Return it and their number.

    The number is smaller if the limit reaches `high`, and larger if equal values straddle the range.
    """
    low, limit, step = -1, min(guess, high), 1 << 22  # A step of 2**23 doubles a squared distance.
    while True:
        found = _count_up_to(values, count, limit)
        if least <= found <= most or limit == (high if found < least else low + 1):
            return limit, found
        low, high = (limit, high) if found < least else (low, limit)
        middle = (low + high + 1) >> 1
        limit = min(limit + step, middle) if found < least else max(limit - step, middle)
        step = min(2 * step, INFINITE)


@helper
def _keep_nearest(candidates: np.ndarray, count: int, k: int, bound: int, guess: int) -> tuple[int, int]:
    """Drop all but the nearest `k` candidates and at most RANKED more. Return their number and a bound on them."""
    distances, rows, order = candidates[0], candidates[1], candidates[0]
    most = _round_up(k, RANKED) + RANKED
    bound, found = _cutoff(distances, count, k, most, bound, guess)
    limit = bound
    if found > most:  # Many candidates lie exactly at the bound, so their rows decide.
        order = candidates[2]
        for first in range(0, count, LEAF):
            block = load(distances, first, LEAF)
            store(order, first, where(block == bound, load(rows, first, LEAF), where(block < bound, -1, NEVER)))
        limit, found = _cutoff(order, count, k, most, INFINITE, count)
    kept = np.uint64(0)
    for first in range(0, count, LEAF):
        pending = mask_bits(load(order, first, LEAF) < limit + 1)
        while pending:
            index = np.uint64(first + lowest_bit(pending))
            pending &= pending - 1
            distances[kept], rows[kept] = distances[index], rows[index]
            kept += np.uint64(1)
    store(distances, found, repeat(NEVER, LEAF))
    return found, bound


@helper
def _add_leaf(leaves: Leaves, first: int, center: int, candidates: np.ndarray, count: int) -> None:
    store(candidates, (0, count), _point_distances(leaves, first, center))
    store(candidates, (1, count), load(leaves.rows, first, LEAF))


@helper
def _search(leaves: Leaves, center: int, k: int, candidates: np.ndarray, guess: int) -> tuple[int, int]:
    """Collect little more than the `k` points nearest to slot `center`. Return their number and a bound on them.

    Leaves are read in widening shells, since one bound taken from an outlier's own leaf could cover the whole event.
    """
    slots, reach = len(leaves.rows), leaves.per_box
    read_all = slots <= FEW_LEAVES * LEAF
    if not read_all:
        for group in range(0, len(reach), GROUP):
            store(reach, group, _box_distances(leaves, group, center))
        for leaf in range(slots // LEAF, len(reach)):
            reach[leaf] = NEVER
    count, bound, inner, wanted = 0, INFINITE, -1, 2
    while inner < bound:
        if read_all:
            for first in range(0, slots, LEAF):
                _add_leaf(leaves, first, center, candidates, first)
            filled, outer = slots, INFINITE
        else:
            outer, _ = _cutoff(reach, len(reach), wanted, 4 * wanted, bound, guess if inner < 0 else bound)
            filled = _round_up(count, LEAF)
            for group in range(0, len(reach), GROUP):
                boxes = load(reach, group, GROUP)
                pending = mask_bits((repeat(inner, GROUP) < boxes) & (boxes <= outer))
                while pending:
                    _add_leaf(leaves, (group + lowest_bit(pending)) * LEAF, center, candidates, filled)
                    pending &= pending - 1
                    filled += LEAF
        count, bound = _keep_nearest(candidates, filled, k, bound, guess if inner < 0 else bound)
        inner, wanted = max(inner, outer), 4 * wanted
    return count, bound


@helper
def _rank(candidates: np.ndarray, count: int) -> None:
    """Sort the candidates' rows by distance, then row, into `candidates[3]`, by counting those that precede each."""
    distances, rows, ranks, ordered = candidates[0], candidates[1], candidates[2], candidates[3]
    for first in range(0, count, RANKED):
        own_distances, own_rows = load(distances, first, RANKED), load(rows, first, RANKED)
        ahead = repeat(0, RANKED)
        for other in range(count):
            to_beat = own_distances - where(repeat(rows[other], RANKED) < own_rows, -1, 0)
            ahead = ahead - where(repeat(distances[other], RANKED) < to_beat, -1, 0)
        store(ranks, first, ahead)
    for index in range(count):
        ordered[np.uint32(ranks[index])] = rows[index]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _sample_events(
    points: np.ndarray,
    point_bits: np.ndarray,
    offsets: np.ndarray,
    token_offsets: np.ndarray,
    group_small: bool,
    centers: np.ndarray,
    neighbors: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Fill the outputs for a run of events. `point_bits` is `points` viewed as int32."""
    k = neighbors.shape[1]
    for event in range(len(offsets) - 1):
        start, stop, first_token = offsets[event], offsets[event + 1], token_offsets[event]
        size, tokens = stop - start, token_offsets[event + 1] - first_token
        if size == tokens and not group_small:
            for row in range(size):
                centers[first_token + row], nearest[start + row] = start + row, first_token + row
                for column in range(k):
                    neighbors[first_token + row, column] = start + row
            continue

        leaves = _build_leaves(points[start:stop], point_bits[start:stop])
        if tokens < size:
            _sample(leaves, tokens)

        candidates = np.empty((4, len(leaves.rows) + 2 * LEAF), np.int32)
        found, bound = min(k, size), INFINITE
        # In leaf order one centre lies close to the next, so its bound is a good guess for the next one's.
        for slot in range(size):
            row = leaves.rows[slot]
            token = first_token + (leaves.owners[slot] if tokens < size else row)
            nearest[start + row] = token
            if tokens == size or leaves.gaps[slot] == TAKEN:
                centers[token] = start + row
                count, bound = _search(leaves, slot, found, candidates, bound)
                _rank(candidates, count)
                for column in range(found):
                    neighbors[token, column] = start + candidates[3, column]
                for column in range(found, k):
                    neighbors[token, column] = start + candidates[3, 0]


def sample_with_numba(
    points: np.ndarray, offsets: np.ndarray, token_offsets: np.ndarray, k: int, group_small: bool
) -> tuple[np.ndarray, ...]:
    """Return centers, neighbors, token_offsets and nearest for checked arguments."""
    points = np.require(points, requirements=["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"]).view()
    points.flags.writeable = False  # numba would compile a second time for read-only input, such as Arrow's.
    centers = np.empty(token_offsets[-1], np.int64)
    neighbors = np.empty((len(centers), k), np.int64)
    nearest = np.empty(len(points), np.int64)

    def run(first: int, last: int) -> None:
        bounds = offsets[first : last + 1], token_offsets[first : last + 1]
        _sample_events(points, points.view(np.int32), *bounds, group_small, centers, neighbors, nearest)

    work = offsets + 4 * token_offsets
    threads = min(numba.config.NUMBA_NUM_THREADS, work[-1] // WORK_PER_THREAD)  # type: ignore[attr-defined]
    if threads < 2:
        run(0, len(offsets) - 1)
    else:
        # Plain threads, started per call: numba's own pools abort after a fork or when two threads enter at once.
        cuts = np.unique(np.searchsorted(work, np.linspace(0, work[-1], 4 * threads + 1)))
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, cuts[:-1], cuts[1:]))
    return centers, neighbors, token_offsets, nearest
