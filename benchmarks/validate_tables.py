"""Compare yield tables with the photon engine, on random showers and muons that no table was fitted to.

Each source is surrounded by shells of randomly placed modules. Pooling a whole shell can hide errors that depend on
direction, so each shell is also cut into six sectors: ahead of the source or behind it, and above, level or below.
In anisotropic ice the first cut is along the flow or across it instead.
"""

import argparse
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
from scipy.stats import gamma

from neptune.optics.emitters import LIGHT_SPEED, Emitters, Showers, Tracks, electromagnetic_profile, muon_light_factor
from neptune.optics.media import load_medium
from neptune.optics.medium import Medium
from neptune.optics.photons import PhotonEngine
from neptune.optics.tables import YieldTables, load_tables
from neptune.optics.tilt import layer_shift
from neptune.optics.yields import TIME_KNOTS, delay_quantile, fill_delays, mean_yield

# Shell edges, oversize, modules a shell, and share of the photons. Near modules must stay small.
ZONES = [((5, 10, 20, 35, 50), 4.0, 120, 0.2), ((50, 75, 100, 150, 200, 250), 16.0, 360, 0.8)]
MIN_HITS = 1000
TOLERANCE = 0.1
TRACK_LENGTH_M = 1400.0
TRACK_ZONE_M = 600.0
"""Modules lie along this middle part of a track, so that it is as good as endless."""


class Comparison(NamedTuple):
    kind: str
    r_min: float
    r_max: float
    whole_shell: bool
    hits: int
    yield_ratio: float
    delay_ratio: float
    delay_ns: float

    @property
    def agrees(self) -> bool:
        return max(abs(self.yield_ratio - 1), abs(self.delay_ratio - 1)) <= TOLERANCE

    @property
    def agrees_to_a_nanosecond(self) -> bool:
        """Close to a source the median delay passes through zero, where a tenth of it means nothing."""
        delay_error = abs((self.delay_ratio - 1) * self.delay_ns)
        return abs(self.yield_ratio - 1) <= TOLERANCE and delay_error <= max(TOLERANCE * self.delay_ns, 1)


@numba.njit
def table_hits(table, tilt, modules, points, point_times, direction, per_point):
    """Each module's yield from each point, and evenly spread quantiles of its arrival times."""
    yields, knots = np.empty((len(modules), len(points))), np.empty(TIME_KNOTS)
    times = np.empty((len(modules), len(points), per_point))
    px, py, pz = direction
    for i, (x, y, z) in enumerate(modules):
        for j, point in enumerate(points):
            dx, dy, dz = modules[i] - point
            sx, sy, sz = point + table.is_track * (dx * px + dy * py + dz * pz) * direction
            height = z - (layer_shift(tilt, x, y, z) + layer_shift(tilt, sx, sy, sz)) / 2
            yields[i, j] = mean_yield(table, height, dx, dy, dz, px, py, pz)
            start = point_times[j] + fill_delays(table, height, dx, dy, dz, px, py, pz, knots)
            for k in range(per_point):
                times[i, j, k] = start + delay_quantile(knots, (k + (j + 0.5) / len(points)) / per_point)
    return yields, times


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def compare_source(
    medium: Medium, tables: YieldTables, kind: str, photons: float, rng: np.random.Generator
) -> Iterator[Comparison]:
    centre, direction = rng.uniform([-400, -400, -450], [400, 400, 450]), unit(rng.normal(size=3))
    is_track, index = kind == "muon", tables.shower.group_index
    if is_track:
        start, factor = centre - direction * TRACK_LENGTH_M / 2, muon_light_factor(10 ** rng.uniform(2, 4))
        columns = [start, direction, -TRACK_LENGTH_M / 2 / LIGHT_SPEED, TRACK_LENGTH_M, factor]
        depths, strength = np.zeros(1), factor
    else:
        shape, scale = electromagnetic_profile(10 ** rng.uniform(2, 5))
        columns = [centre, direction, 0.0, 1.0, shape, scale]
        depths, strength = gamma.ppf((np.arange(24) + 0.5) / 24, shape, scale=scale), 1.0

    def emitters(copies: int) -> Emitters:
        if is_track:
            return Emitters(tracks=Tracks(*(np.array([column] * copies) for column in columns)))
        return Emitters(Showers(*(np.array([column]) for column in columns))._replace(energy=np.array([float(copies)])))

    for edges, oversize, count, share in ZONES:
        r = np.concatenate([rng.uniform(low, high, count * (5 if is_track else 1)) for low, high in pairwise(edges)])
        sight = rng.normal(size=(len(r), 3))
        sight = unit(sight - is_track * np.outer(sight @ direction, direction))
        along = is_track * rng.uniform(-0.5, 0.5, len(r)) * TRACK_ZONE_M
        modules = centre + r[:, None] * sight + along[:, None] * direction
        points = centre + np.outer(depths, direction)
        # Beyond the array no table is asked for light, and the engine's modules must not hold a shower.
        kept = np.abs(modules[:, 2]) < 520
        kept &= is_track | (np.linalg.norm(modules[:, None] - points, axis=2).min(axis=1) > 3)
        r, sight, along, modules = r[kept], sight[kept], along[kept], modules[kept]
        earliest = (along + r * np.sqrt(index**2 - is_track)) / LIGHT_SPEED

        engine = PhotonEngine(medium, modules, oversize)
        copies = max(round(share * photons / engine.mean_photons(emitters(1)).sum()), 1)
        hits = engine.propagate(emitters(copies), int(rng.integers(2**32)))
        table = tables.muon if is_track else tables.shower
        yields, times = table_hits(table, tables.tilt, modules, points, depths / LIGHT_SPEED, direction, 40)
        delays, weights = times - earliest[:, None, None], np.broadcast_to(yields[..., None], times.shape)

        side = (along if is_track else sight @ direction) > 0
        if medium.anisotropy is not None:
            side = np.cos(2 * (np.arctan2(sight[:, 1], sight[:, 0]) - medium.anisotropy.flow_azimuth)) > 0
        sector = 3 * side + np.digitize(sight[:, 2], [-1 / 3, 1 / 3])
        for low, high in pairwise(edges):
            shell = (r >= low) & (r < high)
            for number, chosen in enumerate([shell, *(shell & (sector == i) for i in range(6))]):
                seen = (hits.time - earliest[hits.module])[chosen[hits.module]]
                if len(seen) > MIN_HITS:
                    expected = copies * strength * yields[chosen].mean(axis=1).sum()
                    median = np.quantile(delays[chosen], 0.5, weights=weights[chosen], method="inverted_cdf")
                    ratios = expected / len(seen), median / np.median(seen)
                    yield Comparison(kind, low, high, number == 0, len(seen), *ratios, np.median(seen))


def compare(medium: Medium, tables: YieldTables, sources: int, photons: float, seed: int) -> list[Comparison]:
    """`sources` showers and as many muons, each with `photons` photons."""
    rng = np.random.default_rng(seed)
    kinds = ["shower", "muon"] * sources
    return [row for kind in kinds for row in compare_source(medium, tables, kind, photons, rng)]


def report(rows: list[Comparison]) -> None:
    print(f"{'':16}{'r (m)':>9}{'count':>7}{'agree':>7}{'or 1 ns':>9}", end="")
    print(f"{'yield ratio':>16}{'delay ratio':>16}{'delay (ns)':>12}")
    for kind in ("shower", "muon"):
        for whole, part in ((True, "shells"), (False, "sectors")):
            group = [row for row in rows if row.kind == kind and row.whole_shell == whole]
            for low, high in [*sorted({(row.r_min, row.r_max) for row in group}), (5, 250)]:
                chosen = [row for row in group if low <= row.r_min < high]
                yields, delays, delay_ns = np.array([row[-3:] for row in chosen]).reshape(-1, 3).T
                print(
                    f"{kind + ' ' + part:16}{f'{low}-{high}':>9}{len(chosen):7}"
                    f"{np.mean([row.agrees for row in chosen]):7.1%}"
                    f"{np.mean([row.agrees_to_a_nanosecond for row in chosen]):9.1%}"
                    f"{yields.mean():9.3f} ±{yields.std():.3f}"
                    f"{delays.mean():9.3f} ±{delays.std():.3f}{np.median(delay_ns):12.1f}"
                )


def plot(rows: list[Comparison], name: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    rng = np.random.default_rng(0)
    for axes, field, label in zip(
        figure.subplots(1, 2), ("yield_ratio", "delay_ratio"), ("Yield", "Median delay"), strict=True
    ):
        axes.axhspan(1 - TOLERANCE, 1 + TOLERANCE, color="0.92")
        for kind in ("shower", "muon"):
            chosen = [row for row in rows if row.kind == kind and row.whole_shell]
            r = [row.r_min * (row.r_max / row.r_min) ** rng.uniform(0.3, 0.7) for row in chosen]
            axes.plot(r, [getattr(row, field) for row in chosen], ".", label=kind)
        axes.set(xscale="log", xlabel="Distance (m)", ylabel="Tables / photon engine", title=f"{label} in {name}")
        axes.set_ylim(0.7, 1.3)  # A median delay close to zero can give any ratio.
        axes.set_xticks([5, 10, 20, 50, 100, 250], labels=[5, 10, 20, 50, 100, 250])
    axes.legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ice", default="ice", help="ice, water or a PPC folder")
    parser.add_argument("--tables", help="a folder of tables; by default the shipped ones of --ice")
    parser.add_argument("--sources", type=int, default=20, help="showers, and as many muons")
    parser.add_argument("--photons", type=float, default=2e6, help="for each source")
    parser.add_argument("--uncorrected", action="store_true", help="leave out the correction for birefringence")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, help="a picture to write")
    args = parser.parse_args()
    medium = load_medium(args.ice)
    tables = load_tables(args.tables or args.ice).with_corrections(birefringence=not args.uncorrected, tilt=True)
    rows = compare(medium, tables, args.sources, args.photons, args.seed)
    report(rows)
    if args.plot:
        plot(rows, medium.name, args.plot)


if __name__ == "__main__":
    main()
