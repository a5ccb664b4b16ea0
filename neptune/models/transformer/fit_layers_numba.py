"""The kernels of `FitLayer` on a CPU, with their gradients. `fit_layers.py` has their plain twins, and the reasons.

`d_x` is the gradient of the loss with respect to x. Vectors are tuples of three numbers.
"""

from typing import Any

import numba
import numpy as np

from neptune.models.transformer.track_geometry import DAMPING, PARTICLE_PATH, SOFTENING
from neptune.ops.kernels import Arrays, Kernel, over_events
from neptune.ops.simd import exp, helper, load, multiply_add, repeat, store

Vector = tuple[float, float, float]
_RUN = 16
"""Hidden channels are taken so many at a time. The last run may overlap the one before."""
_compiled: Any = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp"})


@helper
def _vector(array: np.ndarray, row: int) -> Vector:
    return array[row, 0], array[row, 1], array[row, 2]


@helper
def _put(array: np.ndarray, row: int, vector: Vector) -> None:
    array[row, 0], array[row, 1], array[row, 2] = vector


@helper
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def _mix(a: Vector, of_a: float, b: Vector, of_b: float) -> Vector:
    return of_a * a[0] + of_b * b[0], of_a * a[1] + of_b * b[1], of_a * a[2] + of_b * b[2]


@helper
def _scaled(a: Vector, factor: float) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@helper
def _log(value: float) -> float:
    return np.float64(np.log(np.float32(value)))


@helper
def _exp(value: float) -> float:
    return np.float64(np.exp(np.float32(value)))


@helper
def _tanh(value: float) -> float:
    return 1 - 2 / (_exp(2 * value) + 1)


@helper
def _heading(axis: np.ndarray, event: int) -> tuple[Vector, float]:
    strength = np.sqrt(_dot(_vector(axis, event), _vector(axis, event)) + 1e-6)
    return _scaled(_vector(axis, event), 1 / strength), strength


@helper
def _geometry(points: np.ndarray, row: int, center: np.ndarray, event: int, heading: Vector, delay: float) -> Any:
    """The fields of `HitGeometry`."""
    offset, time = _mix(_vector(points, row), 1.0, _vector(center, event), -1.0), points[row, 3] - center[event, 3]
    along = _dot(offset, heading)
    across = _mix(offset, 1.0, heading, -along)
    radius, distance = np.sqrt(_dot(across, across) + SOFTENING**2), np.sqrt(_dot(offset, offset) + SOFTENING**2)
    late = time * PARTICLE_PATH - along - delay * radius
    return along, radius, _scaled(across, 1 / radius), late, distance, _scaled(offset, 1 / distance), time - distance


@helper
def _geometry_back(hit: Any, d_hit: Any, heading: Vector, delay: float, d_center: np.ndarray, event: int) -> Vector:
    """Add one hit's part to `d_center`, and return its part of the heading's gradient."""
    along, radius, sideways, _, distance, outward, _ = hit
    d_along, d_radius, d_sideways, d_late, d_distance, d_outward, d_shower = d_hit
    d_across = _mix(d_sideways, 1 / radius, sideways, d_radius - delay * d_late - _dot(d_sideways, sideways) / radius)
    d_offset = _mix(d_outward, 1 / distance, outward, d_distance - d_shower - _dot(d_outward, outward) / distance)
    d_along = d_along - d_late - _dot(d_across, heading)
    d_offset = _mix(_mix(d_offset, 1.0, d_across, 1.0), 1.0, heading, d_along)
    _put(d_center, event, _mix(_vector(d_center, event), 1.0, d_offset, -1.0))
    d_center[event, 3] -= d_late * PARTICLE_PATH + d_shower
    return _mix(d_across, -along, outward, d_along * distance)


@helper
def _axis_back(heading: Vector, strength: float, d_heading: Vector, d_strength: float) -> Vector:
    return _mix(d_heading, 1 / strength, heading, d_strength - _dot(d_heading, heading) / strength)


@_compiled
def _locate(first: int, last: int, offsets: np.ndarray, inputs: Any, outputs: Any) -> None:
    (center, axis, points, delay), (features, upward) = inputs, outputs
    for event in range(first, last):
        heading, _ = _heading(axis, event)
        upward[event, 0] = heading[2]
        for row in range(offsets[event], offsets[event + 1]):
            along, radius, sideways, late, distance, outward, shower = _geometry(
                points, row, center, event, heading, delay
            )
            features[row, 0] = np.copysign(_log(1 + abs(along)), along)
            features[row, 1] = np.copysign(_log(1 + 5 * abs(late)), late)
            features[row, 2] = np.copysign(_log(1 + 5 * abs(shower)), shower)
            features[row, 3], features[row, 4], features[row, 5] = _log(radius), _log(distance), 2 * along / distance
            features[row, 6], features[row, 7], features[row, 8] = sideways[2], outward[2], min(distance, 6.0) / 2 - 1
            features[row, 9], features[row, 10] = points[row, 4] - 1, _tanh(8 * late)
            features[row, 11] = min(radius, 3.0) - 1


@_compiled
def _locate_back(first: int, last: int, offsets: np.ndarray, inputs: Any, outputs: Any, given: Any, found: Any) -> None:
    (center, axis, points, delay), (features, _), (d, d_upward), (d_center, d_axis) = inputs, outputs, given, found
    for event in range(first, last):
        heading, strength = _heading(axis, event)
        d_heading = 0.0, 0.0, np.float64(d_upward[event, 0])
        for row in range(offsets[event], offsets[event + 1]):
            hit = _geometry(points, row, center, event, heading, delay)
            along, radius, _, late, distance, _, shower = hit
            d_hit = (
                d[row, 0] / (1 + abs(along)) + 2 * d[row, 5] / distance,
                d[row, 3] / radius + d[row, 11] * (radius <= 3),
                (0.0, 0.0, np.float64(d[row, 6])),
                5 * d[row, 1] / (1 + 5 * abs(late)) + 8 * d[row, 10] * (1 - features[row, 10] * features[row, 10]),
                (d[row, 4] - 2 * d[row, 5] * along / distance) / distance + 0.5 * d[row, 8] * (distance <= 6),
                (0.0, 0.0, np.float64(d[row, 7])),
                5 * d[row, 2] / (1 + 5 * abs(shower)),
            )
            d_heading = _mix(d_heading, 1.0, _geometry_back(hit, d_hit, heading, delay, d_center, event), 1.0)
        _put(d_axis, event, _axis_back(heading, strength, d_heading, 0.0))


@helper
def _opening(gates: np.ndarray, row: int, context: np.ndarray, event: int, channel: int) -> Any:
    """A run of gates, and their sigmoids."""
    gate = load(gates, (row, context.shape[1] + channel), _RUN) + load(context, (event, channel), _RUN)
    return gate, repeat(1.0, _RUN) / (exp(gate * -1.0) + 1.0)


@_compiled
def _gate(first: int, last: int, offsets: np.ndarray, inputs: Any, outputs: Any) -> None:
    (gates, context), (hidden,) = inputs, outputs
    for event in range(first, last):
        for row in range(offsets[event], offsets[event + 1]):
            for start in range(0, context.shape[1], _RUN):
                channel = min(start, context.shape[1] - _RUN)
                gate, opened = _opening(gates, row, context, event, channel)
                store(hidden, (row, channel), load(gates, (row, channel), _RUN) * gate * opened)


@_compiled
def _gate_back(first: int, last: int, offsets: np.ndarray, inputs: Any, outputs: Any, given: Any, found: Any) -> None:
    (gates, context), (d_hidden,), (d_gates, d_context) = inputs, given, found
    for event in range(first, last):
        for start in range(0, context.shape[1], _RUN):
            channel, total = min(start, context.shape[1] - _RUN), repeat(0.0, _RUN)
            for row in range(offsets[event], offsets[event + 1]):
                gate, opened = _opening(gates, row, context, event, channel)
                passed = load(d_hidden, (row, channel), _RUN) * opened
                d_gate = passed * load(gates, (row, channel), _RUN) * (gate - gate * opened + 1.0)
                store(d_gates, (row, channel), passed * gate)
                store(d_gates, (row, context.shape[1] + channel), d_gate)
                total = total + d_gate
            store(d_context, (event, channel), total)


@helper
def _perpendiculars(heading: Vector) -> tuple[Vector, Vector]:
    x, y, z = heading
    sign = -1.0 if z < 0 else 1.0
    scale = -1 / (sign + z)
    return (1 + sign * x * x * scale, sign * x * y * scale, -sign * x), (x * y * scale, sign + y * y * scale, -y)


@helper
def _wishes(pulls: np.ndarray, row: int, hit: Any, plane: Any, delay: float) -> Any:
    """A token's two rows of the least-squares problem, each with its miss last, and what makes their weights."""
    along, radius, sideways, track_delay = hit[0], hit[1], hit[2], hit[3]
    late = track_delay - 0.5 * radius * min(radius, 1.5) * (1 + pulls[row, 3])
    a, b, lever = _dot(sideways, plane[0]), _dot(sideways, plane[1]), radius - delay * along
    timing = -delay * a, -delay * b, a * lever, b * lever, 1.0, late
    nearness = a, b, a * along, b * along, 0.0, 0.3 * (min(radius, 2.0) - 0.5) + pulls[row, 4]
    spread = (0.15 + radius) * (0.15 + radius) / 4 + late * late / 2
    trust = 1 / (1 + _exp(-2.0 * pulls[row, 0]))
    return timing, nearness, spread, trust, _tanh(pulls[row, 1] / 2.0), _tanh(pulls[row, 2] / 2.0)


@_compiled
def _pull(first: int, last: int, offsets: np.ndarray, inputs: Any, outputs: Any) -> None:
    """`solved` keeps the inverse matrix, with the solution beside it, and `weights` each token's, for the gradient."""
    center, axis, pulls, hidden, prior, points, delay = inputs
    report, move, turn, shift, tilt, solved, weights = outputs
    channels = hidden.shape[1]
    for event in range(first, last):
        heading, strength = _heading(axis, event)
        plane = _perpendiculars(heading)
        total, later, tilted, shifted = 0.0, 0.0, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
        for i in range(5):
            for j in range(6):
                solved[event, i, j] = DAMPING[i] * (i == j)
        for row in range(offsets[event], offsets[event + 1]):
            hit = _geometry(points, row, center, event, heading, delay)
            timing, nearness, spread, trust, sharp, firm = _wishes(pulls, row, hit, plane, delay)
            weights[row] = prior[row, 0] * trust
            weight = np.float64(weights[row])
            on_time, on_place = weight * _exp(4 * sharp) / spread, weight * 2 * _exp(3 * firm)
            for i in range(5):
                for j in range(6):
                    solved[event, i, j] += on_time * timing[i] * timing[j] + on_place * nearness[i] * nearness[j]
            tilted = _mix(tilted, 1.0, _mix(hit[2], weight * pulls[row, 5], hit[5], weight * pulls[row, 6]), 1.0)
            shifted = _mix(shifted, 1.0, hit[5], weight * pulls[row, 7])
            total, later = total + weight, later + weight * pulls[row, 8]
        for pivot in range(5):  # Gauss-Jordan elimination, in place.
            scale, solved[event, pivot, pivot] = 1 / solved[event, pivot, pivot], 1.0
            for j in range(6):
                solved[event, pivot, j] *= scale
            for i in range(5):
                if i != pivot:
                    factor, solved[event, i, pivot] = solved[event, i, pivot], 0.0
                    for j in range(6):
                        solved[event, i, j] -= factor * solved[event, pivot, j]
        share = 1 / max(total, 1e-12)
        for start in range(0, channels, _RUN):
            channel, pooled = min(start, channels - _RUN), repeat(0.0, _RUN)
            for row in range(offsets[event], offsets[event + 1]):
                pooled = multiply_add(load(hidden, (row, channel), _RUN), weights[row], pooled)
            store(report, (event, channel), pooled * share)
        moved = _mix(plane[0], solved[event, 0, 5], plane[1], solved[event, 1, 5])
        turned, tilted = _mix(plane[0], solved[event, 2, 5], plane[1], solved[event, 3, 5]), _scaled(tilted, share)
        move[event, 3], shift[event, 3] = solved[event, 4, 5] / PARTICLE_PATH, later * share
        _put(move, event, moved)
        _put(turn, event, _scaled(turned, strength))
        _put(shift, event, _scaled(shifted, share))
        _put(tilt, event, tilted)
        report[event, channels], report[event, channels + 1] = strength, np.sqrt(_dot(tilted, tilted) + 1e-4)
        report[event, channels + 2], report[event, channels + 3] = heading[2], _log(1 + total) - 3
        report[event, channels + 4] = _log(max(solved[event, 2, 2] + solved[event, 3, 3], 1e-10)) / 2 + 2.5
        report[event, channels + 5] = _log(_dot(turned, turned) + 4e-6) / 2 + 3
        report[event, channels + 6] = _log(_dot(moved, moved) + move[event, 3] * move[event, 3] + 1e-4) / 2 + 1


@helper
def _row_back(form: np.ndarray, row: Any, d_row: np.ndarray) -> float:
    """For a loss of half of row' form row: fill in its gradient, and return it."""
    loss = 0.0
    for i in range(6):
        d_row[i] = 0.0
        for j in range(6):
            d_row[i] += form[i, j] * row[j]
        loss += d_row[i] * row[i] / 2
    return loss


@_compiled
def _pull_back(first: int, last: int, offsets: np.ndarray, inputs: Any, outputs: Any, given: Any, found: Any) -> None:
    center, axis, pulls, hidden, _, points, delay = inputs
    report, move, turn, shift, tilt, solved, weights = outputs
    (d_report, d_move, d_turn, d_shift, d_tilt), (d_center, d_axis, d_pulls, d_hidden, d_prior) = given, found
    channels, form, d_timing, d_nearness = hidden.shape[1], np.zeros((6, 6)), np.empty(6), np.empty(6)
    for event in range(first, last):
        heading, strength = _heading(axis, event)
        plane, d_sizes = _perpendiculars(heading), d_report[event, channels:]
        moved, turned, tilted = _vector(move, event), _scaled(_vector(turn, event), 1 / strength), _vector(tilt, event)
        d_strength = d_sizes[0] + _dot(_vector(d_turn, event), turned)
        d_turned = _mix(_vector(d_turn, event), strength, turned, d_sizes[5] / (_dot(turned, turned) + 4e-6))
        by_move = d_sizes[6] / (_dot(moved, moved) + move[event, 3] * move[event, 3] + 1e-4)
        d_moved = _mix(_vector(d_move, event), 1.0, moved, by_move)
        d_solution = (
            *(_dot(d_moved, plane[0]), _dot(d_moved, plane[1]), _dot(d_turned, plane[0]), _dot(d_turned, plane[1])),
            (d_move[event, 3] + by_move * move[event, 3]) / PARTICLE_PATH,
        )
        # A row r with the weight w changes the loss by w r' form r / 2.
        inverse, variance = solved[event], solved[event, 2, 2] + solved[event, 3, 3]
        d_variance = d_sizes[4] / (2 * variance) if variance >= 1e-10 else 0.0
        for i in range(5):
            form[i, 5] = 0.0
            for j in range(5):
                form[i, 5] += inverse[i, j] * d_solution[j]
            form[5, i] = form[i, 5]
        for i in range(5):
            for j in range(5):
                by_variance = 2 * d_variance * (inverse[i, 2] * inverse[j, 2] + inverse[i, 3] * inverse[j, 3])
                form[i, j] = -form[i, 5] * inverse[j, 5] - form[j, 5] * inverse[i, 5] - by_variance

        total = 0.0
        for row in range(offsets[event], offsets[event + 1]):
            total += weights[row]
        share = 1 / max(total, 1e-12)
        d_tilted = _mix(_vector(d_tilt, event), 1.0, tilted, d_sizes[1] / report[event, channels + 1])
        d_shifted, d_later = _vector(d_shift, event), d_shift[event, 3]
        mean = _dot(d_tilted, tilted) + _dot(d_shifted, _vector(shift, event)) + d_later * shift[event, 3]
        for channel in range(channels):
            mean += d_report[event, channel] * report[event, channel]
        d_heading = 0.0, 0.0, np.float64(d_sizes[2])
        for row in range(offsets[event], offsets[event + 1]):
            hit = _geometry(points, row, center, event, heading, delay)
            along, radius, sideways, outward = hit[0], hit[1], hit[2], hit[5]
            timing, nearness, spread, trust, sharp, firm = _wishes(pulls, row, hit, plane, delay)
            weight, for_time, for_place = np.float64(weights[row]), _exp(4 * sharp) / spread, 2 * _exp(3 * firm)
            by_time, by_place = (
                for_time * _row_back(form, timing, d_timing),
                for_place * _row_back(form, nearness, d_nearness),
            )
            part, on_time, on_place = weight * share, weight * for_time, weight * for_place

            of_turn, of_dipole, of_push = _dot(d_tilted, sideways), _dot(d_tilted, outward), _dot(d_shifted, outward)
            own = (
                of_turn * pulls[row, 5] + of_dipole * pulls[row, 6] + of_push * pulls[row, 7] + d_later * pulls[row, 8]
            )
            own += _weigh(d_report, event, hidden, row, part, d_hidden)
            d_weight = by_time + by_place + (own - mean) * share + d_sizes[3] / (1 + total)
            d_pulls[row, 5], d_pulls[row, 6], d_pulls[row, 7] = part * of_turn, part * of_dipole, part * of_push
            d_pulls[row, 8] = part * d_later
            d_prior[row, 0], d_pulls[row, 0] = d_weight * trust, d_weight * 2 * weight * (1 - trust)
            d_pulls[row, 1] = weight * by_time * 2 * (1 - sharp * sharp)
            d_pulls[row, 2] = weight * by_place * 1.5 * (1 - firm * firm)

            d_spread = -weight * by_time / spread
            d_late, d_near = on_time * d_timing[5] + d_spread * timing[5], on_place * d_nearness[5]
            d_pulls[row, 3], d_pulls[row, 4] = -0.5 * d_late * radius * min(radius, 1.5), d_near
            a, b, lever = nearness[0], nearness[1], radius - delay * along
            d_lever = on_time * (a * d_timing[2] + b * d_timing[3])
            d_a = on_time * (lever * d_timing[2] - delay * d_timing[0]) + on_place * (
                d_nearness[0] + along * d_nearness[2]
            )
            d_b = on_time * (lever * d_timing[3] - delay * d_timing[1]) + on_place * (
                d_nearness[1] + along * d_nearness[3]
            )
            d_radius = d_lever + d_spread * (0.15 + radius) / 2 + 0.3 * d_near * (radius <= 2)
            d_hit = (
                on_place * (a * d_nearness[2] + b * d_nearness[3]) - delay * d_lever,
                d_radius - d_late * (1 + pulls[row, 3]) * (radius if radius <= 1.5 else 0.75),
                _mix(_mix(plane[0], d_a, plane[1], d_b), 1.0, d_tilted, part * pulls[row, 5]),
                d_late,
                0.0,
                _mix(d_tilted, part * pulls[row, 6], d_shifted, part * pulls[row, 7]),
                0.0,
            )
            d_heading = _mix(d_heading, 1.0, _geometry_back(hit, d_hit, heading, delay, d_center, event), 1.0)
        _put(d_axis, event, _axis_back(heading, strength, d_heading, d_strength))


@numba.njit(_nrt=False, fastmath={"reassoc", "contract"}, no_cpython_wrapper=True)  # type: ignore[call-overload]
def _weigh(d_report: np.ndarray, event: int, hidden: np.ndarray, row: int, part: float, d_hidden: np.ndarray) -> Any:
    """Give a token its `part` of the pooled channels' gradient, and return that gradient times its own channels."""
    total = np.float32(0)
    for channel in range(hidden.shape[1]):
        total += d_report[event, channel] * hidden[row, channel]
    for channel in range(hidden.shape[1]):
        d_hidden[row, channel] = d_report[event, channel] * np.float32(part)
    return total


def _located(offsets: np.ndarray, *inputs: Any) -> Arrays:
    return np.empty((offsets[-1], 12), np.float32), np.empty((len(offsets) - 1, 1), np.float32)


def _gated(offsets: np.ndarray, gates: np.ndarray, context: np.ndarray) -> Arrays:
    return (np.empty((len(gates), context.shape[1]), np.float32),)


def _pulled(offsets: np.ndarray, center: np.ndarray, axis: np.ndarray, pulls: Any, hidden: Any, *_: Any) -> Arrays:
    report = np.empty((len(axis), hidden.shape[1] + 7), np.float32)
    steps = map(np.empty_like, (center, axis, center, axis))
    return report, *steps, np.empty((len(axis), 5, 6)), np.empty(len(pulls), np.float32)


def _kernel(allocate: Any, forward: Any, backward: Any, learnt: int, kept: int = 0) -> Kernel:
    """The first `learnt` inputs get gradients, and the last `kept` outputs serve only to find them."""

    def run(offsets: np.ndarray, *inputs: Any) -> Arrays:
        outputs = allocate(offsets, *inputs)
        over_events(forward, offsets, inputs, outputs)
        return outputs

    def run_back(offsets: np.ndarray, inputs: Arrays, outputs: Arrays, given: Arrays) -> list[np.ndarray | None]:
        # Only the centre's gradient is added to. The others are filled.
        found = tuple(np.zeros_like(x) if x.dtype == np.float64 else np.empty_like(x) for x in inputs[:learnt])
        over_events(backward, offsets, inputs, outputs, given, found)
        return [*found, *[None] * (len(inputs) - learnt)]

    return Kernel(run, run_back, kept)


locate = _kernel(_located, _locate, _locate_back, learnt=2)
"""From centres, axes, points and the Cherenkov delay, to the features of `_locate` and the headings' (B, 1) z."""
gate = _kernel(_gated, _gate, _gate_back, learnt=2)
"""From (M, 2 H) values and gates and the (B, H) context, to (M, H)."""
pull = _kernel(_pulled, _pull, _pull_back, learnt=5, kept=2)
"""From centres, axes, pulls, hidden channels, the prior, points and the Cherenkov delay, to what `_pull` gives."""
