"""Hits to points, the input of the transformer. Axes: N hits, P points, B events."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numba
import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.frames import GROUP_SPEED_M_PER_NS
from neptune.models.company import accompanied
from neptune.models.frame import EDGE_OFFSET_NS
from neptune.ops.sampling import Backend, sample_and_assign

BIN_NS = 3.0
LIGHT_CURVE_BINS = 9
"""A light curve's bins hold 1, 2, 4, ... bins of 3 ns, and so end at 3, 9, 21, ..., 765 ns; the last is open."""
_BRIGHT_PE = 3.0
_LIFT_M = 2000.0
_PAUSE_NS = {"ice": 1000.0, "water": 150.0}
"""A longer pause on a module starts a new point. Ice delays light far more, and water has far more noise."""


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """The point transformer. The defaults are the preset `small`."""

    tokenizer: Literal["light-curve", "paper"] = "light-curve"
    """paper: a point is one sensor's 3 ns bin. light-curve: it is one module's run of such bins."""
    max_tokens: int = 192
    """Events with more points are reduced to this many by farthest point sampling."""
    neighbors: int = 12
    """How many points near a token are pooled into it."""
    sampler: Backend = "auto"
    """The back end of sampling and neighbours."""
    extras: tuple[str, ...] = ()
    """Extra hit columns to use as inputs, such as pmt_dir_z."""
    depth: int = 2
    """Transformer blocks."""
    width: int = 96
    """Channels of a token."""
    heads: int = 3
    """Attention heads."""
    feed_forward: int = 192
    """Hidden channels of a block's MLP."""
    dropout: float = 0.0
    """The dropout rate in the blocks."""
    fit_steps: int = 6
    """Rounds of the learned fit that reads the tokens out. With 0 they are averaged."""
    averaged: bool = False
    """Average the tokens whatever `fit_steps` says, as a pretrained encoder and a probe do."""

    def __post_init__(self) -> None:
        if min(self.max_tokens, self.neighbors, self.depth, self.width, self.heads, self.feed_forward) < 1:
            raise NeptuneError("The backbone's max_tokens, neighbors, depth, widths and heads must be at least 1.")
        if self.width % (8 * self.heads):
            raise NeptuneError(f"backbone.width ({self.width}) must be a multiple of 8 times heads ({self.heads}).")
        if not 0 <= self.dropout < 1 or self.fit_steps < 0:
            raise NeptuneError("backbone.dropout must lie in [0, 1), and backbone.fit_steps may not be negative.")

    @property
    def num_features(self) -> int:
        return (1 if self.tokenizer == "paper" else LIGHT_CURVE_BINS) + len(self.extras)

    @property
    def reads_geometry(self) -> bool:
        """Whether tokens see where their neighbours lie. Then every event is grouped, not only the large ones."""
        return self.tokenizer != "paper"

    def cost(self, num_hits: np.ndarray) -> np.ndarray:
        # Noise adds a few dozen points, and very bright events take memory before they are reduced to tokens.
        return np.minimum(num_hits + 24, self.max_tokens) + num_hits // 2000


@numba.njit(cache=True, nogil=True)
def _collect(
    offsets: np.ndarray, t: np.ndarray, charge: np.ndarray, sensor: np.ndarray, channels: np.ndarray, pause_ns: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Offsets of the points, each one's first hit, each hit's point, and the charge in each point's bins.

    Args:
        channels: (sensors,) hits merge only within one channel.
        pause_ns: Zero merges within bins of the event's clock, and gives points of one bin.
    """
    bins = LIGHT_CURVE_BINS if pause_ns else 1
    point_offsets = np.zeros_like(offsets)
    first_hit = np.empty(len(t), dtype=np.int64)
    point_of_hit = np.empty(len(t), dtype=np.int32)
    open_point = np.full(len(channels), -1)
    open_until = np.empty(len(channels))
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
    # Passes of their own: a store whose address takes this long to compute holds up every load behind it.
    bin_of_hit = np.zeros(len(t), dtype=np.uint8)
    for row in range(len(t) if pause_ns else 0):
        elapsed_bins = (t[row] - t[first_hit[point_of_hit[row]]] + EDGE_OFFSET_NS) / BIN_NS + 1
        index = 0
        for edge in range(1, LIGHT_CURVE_BINS):
            index += elapsed_bins >= 1 << edge
        bin_of_hit[row] = index
    curves = np.zeros((count, bins), dtype=np.float32)
    for row in range(len(t)):
        curves[point_of_hit[row], bin_of_hit[row]] += max(charge[row], 0)
    return point_offsets, first_hit[:count], point_of_hit, curves


def make_points(
    events: Events, config: TransformerConfig, medium: str, keep_all: bool = False
) -> dict[str, np.ndarray]:
    """Merge the hits of events in the model's frame. Light curves leave out the loneliest points, unless `keep_all`.

    Returns:
        offsets: (B + 1,) the events' boundaries.
        coordinates: (P, 4) float32 metres: the first hit's position, and its time times the speed of light.
        charge: (P,) float32 photoelectrons.
        features: (P, F) float32: log(1 + charge); the share of it that has come by the end of each bin of a light
            curve; and the mean of each extra column.
        lift: (P,) see `charge_lift`.
    """
    if missing := [name for name in config.extras if name not in events.extras]:
        raise NeptuneError(
            f"The model takes the hit column {missing[0]!r}, which the events lack "
            f"(their extra columns: {', '.join(events.extras) or 'none'}). Use events that have it, or another model."
        )
    detector = events.detector
    if config.tokenizer == "paper":
        channels, pause_ns = np.arange(len(detector), dtype=np.int32), 0.0
    else:
        channels, pause_ns = detector.module_index, _PAUSE_NS[medium]
    offsets, first, point_of_hit, curves = _collect(
        events.offsets, events.t, events.charge, events.sensor, channels, pause_ns
    )
    # Channels first: NumPy is several times faster along the long axis.
    features = np.empty((config.num_features, len(first)), dtype=np.float32)
    arrived = features[: curves.shape[1]]
    arrived[:] = curves.T
    for index in range(1, len(arrived)):
        arrived[index] += arrived[index - 1]
    charge = arrived[-1].copy()
    arrived[1:] = arrived[:-1] / np.maximum(charge, 1e-6)
    arrived[0] = np.log1p(charge)
    for row, name in enumerate(config.extras, len(arrived)):
        values = np.nan_to_num(events.extras[name], posinf=0, neginf=0)
        features[row] = np.bincount(point_of_hit, values) / np.bincount(point_of_hit)
    path = events.t[first] * np.float32(GROUP_SPEED_M_PER_NS)
    coordinates = np.column_stack([events.x[first], events.y[first], events.z[first], path])
    keep_all = keep_all or not config.reads_geometry
    kept = np.arange(len(first)) if keep_all else np.flatnonzero(accompanied(offsets, coordinates))
    offsets, charge = np.searchsorted(kept, offsets), charge[kept]
    points = {"offsets": offsets, "coordinates": coordinates[kept], "charge": charge, "features": features.T[kept]}
    return points | {"lift": charge_lift(charge, offsets, config)}


def charge_lift(charge: np.ndarray, offsets: np.ndarray, config: TransformerConfig) -> np.ndarray:
    """(P,) metres that sampling adds to each point's time, in events that have more points than tokens.

    Farthest point sampling favours stray hits, and would keep one in seven of a shower's brightest modules. Lifted
    apart by their charges, those are the first to be chosen.
    """
    counts = np.diff(offsets)
    lifted = np.repeat((counts > config.max_tokens) & config.reads_geometry, counts)
    return np.log(np.maximum(charge / _BRIGHT_PE, 1)) * lifted * np.float32(_LIFT_M)


def sample_points(points: Mapping[str, Any], offsets: np.ndarray, config: TransformerConfig) -> dict[str, Any]:
    """Choose the M tokens among the results of `make_points`, which may be NumPy arrays or tensors on any device.

    Returns:
        centers (M,), neighbors (M, K) and nearest (P,): As from `sample_and_assign`.
        sampled: (M, 1) whether the token's event has more points than tokens.
    """
    coordinates = points["coordinates"] + 0  # A copy, in either library.
    coordinates[:, 3] += points["lift"]
    sizes = config.max_tokens, config.neighbors
    centers, neighbors, _, nearest = sample_and_assign(
        coordinates, offsets, *sizes, config.sampler, group_small=config.reads_geometry, check_device=False
    )
    counts = np.diff(offsets)
    sampled = np.repeat(counts > config.max_tokens, np.minimum(counts, config.max_tokens))
    return {"centers": centers, "neighbors": neighbors, "nearest": nearest, "sampled": sampled[:, None]}
