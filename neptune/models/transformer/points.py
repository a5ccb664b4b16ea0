"""Hits to points, the input of the transformer. Nothing here imports torch. Axes: N hits, P points, B events."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numba
import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Detector, Events
from neptune.events.frames import GROUP_SPEED_M_PER_NS
from neptune.models.frame import EDGE_OFFSET_NS, fixed_medium
from neptune.models.transformer.config import TransformerConfig
from neptune.models.transformer.isolation import not_isolated
from neptune.ops.sampling import Backend, sample_and_assign

BIN_NS = 3.0
LIGHT_CURVE_BINS = 9
"""A light curve's bins hold 1, 2, 4, ... bins of 3 ns, and so end at 3, 9, 21, ..., 765 ns; the last is open."""
_BRIGHT_PE = 3.0
_LIFT_M = 2000.0
_PAUSE_NS = {"ice": 1000.0, "water": 150.0}
"""A longer pause on a module starts a new point. Ice delays light far more, and water has far more noise."""


@numba.njit(cache=True, nogil=True)
def _merge(
    offsets: np.ndarray,
    t: np.ndarray,
    sensor: np.ndarray,
    channels: np.ndarray,
    pause_ns: float,
    open_point: np.ndarray,
    open_until: np.ndarray,
    point_offsets: np.ndarray,
    first_hit: np.ndarray,
    point_of_hit: np.ndarray,
) -> None:
    """Fill in the last three: the points' offsets, each one's first hit, and each hit's point.

    Args:
        channels: (sensors,) hits merge only within one channel.
        pause_ns: Zero merges within bins of the event's clock.
        open_point, open_until: Room for each channel's latest point, which starts at -1, and for when it ends.
    """
    count = 0
    for event in range(len(offsets) - 1):
        for row in range(offsets[event], offsets[event + 1]):
            channel = channels[sensor[row]]
            time = t[row] - np.float64(t[offsets[event]]) + EDGE_OFFSET_NS
            if open_point[channel] < point_offsets[event] or time >= open_until[channel]:
                open_point[channel], first_hit[count] = count, row
                count += 1
            open_until[channel] = time + pause_ns + EDGE_OFFSET_NS if pause_ns else (time // BIN_NS + 1) * BIN_NS
            point_of_hit[row] = open_point[channel]
        point_offsets[event + 1] = count


@numba.njit(cache=True, nogil=True)
def _fill_bins(
    t: np.ndarray, charge: np.ndarray, start: np.ndarray, point_of_hit: np.ndarray, bins: np.ndarray, curves: np.ndarray
) -> None:
    """Add up the (bins, P) `curves` of points that begin at the (P,) `start`. `bins` is (N,) zeros."""
    # A pass of its own: a store whose address takes this long to compute holds up every load behind it.
    for row in range(len(t) if len(curves) > 1 else 0):
        elapsed_bins = (t[row] - start[point_of_hit[row]] + EDGE_OFFSET_NS) / BIN_NS + 1
        index = 0
        for edge in range(1, LIGHT_CURVE_BINS):
            index += elapsed_bins >= 1 << edge
        bins[row] = index
    for row in range(len(t)):
        if charge[row] > 0:
            curves[bins[row], point_of_hit[row]] += charge[row]


class PointMaker(ABC):
    """How a tokenizer's points are made from hits, and how tokens are chosen among them."""

    bins: int
    reads_geometry: bool
    """Whether tokens see where their neighbours lie. Then every event is grouped, not only the large ones."""

    def __init__(self, config: TransformerConfig, detector: Detector) -> None:
        self.config, self.medium = config, fixed_medium(detector)
        self.num_features = self.bins + len(config.extras)

    @abstractmethod
    def _channels(self, detector: Detector) -> tuple[np.ndarray, float]:
        """Each sensor's channel, and the pause, for `_merge`."""

    def cost(self, num_hits: np.ndarray) -> np.ndarray:
        # Each event has a cost of its own, and very bright ones take memory before they are reduced to tokens.
        return np.minimum(num_hits + 4, self.config.max_tokens) + num_hits // 2000

    def __call__(self, events: Events, keep_all: bool = False) -> dict[str, np.ndarray]:
        """Merge the hits of events in the model's frame. Light curves leave out isolated points, unless `keep_all`.

        Returns:
            offsets: (B + 1,) the events' boundaries.
            coordinates: (P, 4) float32 metres: the first hit's position, and its time times the speed of light.
            charge: (P,) float32 photoelectrons.
            features: (P, F) float32: log(1 + charge); the share of it that has come by the end of each bin of a
                light curve; and the mean of each extra column.
            module: (P,) each point's place in the detector's `module_positions`.
            lift: (P,) see `lift`.
        """
        if missing := [name for name in self.config.extras if name not in events.extras]:
            raise NeptuneError(
                f"The model takes the hit column {missing[0]!r}, which the events lack (their extra columns: "
                f"{', '.join(events.extras) or 'none'}). Use events that have it, or another model."
            )
        channels, pause_ns = self._channels(events.detector)
        offsets, first = np.zeros_like(events.offsets), np.empty(len(events.t), np.int64)
        point_of_hit = np.empty(len(events.t), np.int32)
        room = np.full(len(channels), -1), np.empty(len(channels))
        _merge(events.offsets, events.t, events.sensor, channels, pause_ns, *room, offsets, first, point_of_hit)
        first = first[: offsets[-1]]
        start = events.t[first]
        # Channels first: NumPy is several times faster along the long axis.
        features = np.zeros((self.num_features, len(first)), dtype=np.float32)
        arrived = features[: self.bins]
        _fill_bins(events.t, events.charge, start, point_of_hit, np.zeros(len(events.t), np.uint8), arrived)
        for index in range(1, self.bins):
            arrived[index] += arrived[index - 1]
        charge = arrived[-1].copy()
        arrived[1:] = arrived[:-1] / np.maximum(charge, 1e-6)
        arrived[0] = np.log1p(charge)
        for row, name in enumerate(self.config.extras, self.bins):
            values = np.nan_to_num(events.extras[name], posinf=0, neginf=0)
            features[row] = np.bincount(point_of_hit, values) / np.bincount(point_of_hit)
        path = start * np.float32(GROUP_SPEED_M_PER_NS)
        coordinates = np.column_stack([events.x[first], events.y[first], events.z[first], path])
        keep_all = keep_all or not self.reads_geometry
        kept = np.arange(len(first)) if keep_all else np.flatnonzero(not_isolated(offsets, coordinates))
        offsets, charge = np.searchsorted(kept, offsets), charge[kept]
        points = {"offsets": offsets, "coordinates": coordinates[kept], "charge": charge, "features": features.T[kept]}
        module = events.detector.module_index[events.sensor[first[kept]]]
        return points | {"module": module, "lift": self.lift(charge, offsets)}

    def lift(self, charge: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """(P,) metres that sampling adds to each point's time, in events that have more points than tokens.

        Farthest point sampling favours stray hits, and would keep one in seven of a shower's brightest modules.
        Lifted apart by their charges, those are the first to be chosen.
        """
        counts = np.diff(offsets)
        lifted = np.repeat((counts > self.config.max_tokens) & self.reads_geometry, counts)
        return np.log(np.maximum(charge / _BRIGHT_PE, 1)) * lifted * np.float32(_LIFT_M)

    def sample(self, points: Mapping[str, Any], offsets: np.ndarray, backend: Backend = "auto") -> dict[str, Any]:
        """Choose the M tokens among points, which may be NumPy arrays or tensors on any device.

        Returns:
            centers (M,), neighbors (M, K), token_offsets (B + 1,) and nearest (P,): As from `sample_and_assign`.
        """
        coordinates = points["coordinates"] + 0  # A copy, in either library.
        coordinates[:, 3] += points["lift"]
        backend = backend if self.config.sampler == "auto" else self.config.sampler
        settings = self.config.max_tokens, self.config.neighbors, backend
        found = sample_and_assign(coordinates, offsets, *settings, group_small=self.reads_geometry, check_device=False)
        return dict(zip(("centers", "neighbors", "token_offsets", "nearest"), found, strict=True))

    def each_event(self, points: Mapping[str, np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
        """What an exported network takes: one event's points, and their sampling."""
        for start, stop in pairwise(points["offsets"]):
            one = {name: values[start:stop] for name, values in points.items() if name != "offsets"}
            one |= self.sample(one, np.array([0, stop - start]))
            del one["token_offsets"]
            yield one | {"sampled": np.full((len(one["centers"]), 1), stop - start > self.config.max_tokens)}


class LightCurves(PointMaker):
    """A point is a run of hits on one module."""

    bins, reads_geometry = LIGHT_CURVE_BINS, True

    def _channels(self, detector: Detector) -> tuple[np.ndarray, float]:
        return detector.module_index, _PAUSE_NS[self.medium or detector.medium]


class TimeBins(PointMaker):
    """A point is one sensor's 3 ns bin, as in the paper."""

    bins, reads_geometry = 1, False

    def _channels(self, detector: Detector) -> tuple[np.ndarray, float]:
        return np.arange(len(detector), dtype=np.int32), 0.0


def point_maker(config: TransformerConfig, detector: Detector) -> PointMaker:
    return {"light-curve": LightCurves, "paper": TimeBins}[config.tokenizer](config, detector)
