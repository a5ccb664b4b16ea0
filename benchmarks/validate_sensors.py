"""Compare the table engine with the photon engine, PMT by PMT, for random sources among random modules of one kind.

A PMT counts if it has at least 400 photoelectrons from the photon engine, and agrees if the engines are within 10% plus
two standard errors. To reach the dim ones too, PMTs are also pooled by distance and by how they face the source.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from neptune.events import Detector
from neptune.optics.emitters import LIGHT_SPEED, Emitters, Showers, Tracks, electromagnetic_profile
from neptune.optics.equipping import equip
from neptune.optics.media import load_medium
from neptune.optics.photons import PhotonEngine
from neptune.optics.sensors import sensors_of
from neptune.optics.tables import YieldTables, load_tables
from neptune.simulation.table_engine import TableEngine

# Shell edges, oversize, and share of the photons. Near modules must stay small.
ZONES = [((8, 15, 30), 4.0, 0.3), ((30, 60, 100, 160), 12.0, 0.7)]
MODULES_PER_SHELL = 40
FACING_EDGES = (-1, -0.6, -0.2, 0.2, 0.6, 1)
MIN_HITS, TOLERANCE = 400, 0.1
TABLE_RUNS = 8


class Pmts(NamedTuple):
    """One row for each PMT."""

    r: np.ndarray
    facing: np.ndarray
    """The cosine between the PMT's axis and the way to the source's unscattered light."""
    photons: np.ndarray
    tables: np.ndarray
    photon_delays: np.ndarray
    """The sum of log(1 + delay / 10 ns) over its photoelectrons."""
    table_delays: np.ndarray


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def compare_source(
    tables: YieldTables,
    kind: str,
    source: str,
    photons: float,
    rng: np.random.Generator,
    device: Literal["cpu", "cuda"] = "cpu",
) -> Iterator[Pmts]:
    """`source` is a shower, an endless muon, or a short track of 100 m."""
    medium = load_medium(tables.medium)
    centre, direction = rng.uniform([-400, -400, -420], [400, 400, 420]), unit(rng.normal(size=3))
    length, zone = {"shower": (0.0, 0.0), "muon": (1000.0, 150.0), "short track": (100.0, 160.0)}[source]
    shape, scale = electromagnetic_profile(10 ** rng.uniform(1, 4))

    def emitters(amount: float) -> Emitters:
        if not length:
            return Emitters(Showers(*(np.array([x]) for x in (centre, direction, 0.0, amount, shape, scale))))
        back = max(length - 200, length / 2)
        columns = (centre - back * direction, direction, -back / LIGHT_SPEED, length, 1.3)
        return Emitters(tracks=Tracks(*(np.repeat([x], max(round(amount), 1), axis=0) for x in columns)))

    for edges, oversize, share in ZONES:
        r = np.concatenate([rng.uniform(low, high, MODULES_PER_SHELL) for low, high in pairwise(edges)])
        sight = rng.normal(size=(len(r), 3))
        sight = unit(sight - bool(length) * np.outer(sight @ direction, direction))
        along = rng.uniform(-0.5, 0.5, len(r)) * zone
        modules = centre + r[:, None] * sight + np.outer(along if length else along + shape * scale, direction)
        numbers = np.arange(len(r))
        placed = Detector.from_sensors("shells", modules, numbers, numbers, medium=tables.medium)
        detector = equip(replace(placed, origin=np.zeros(3), depth_m=None), kind)
        assert detector.directions is not None
        if len(detector) > len(r):  # Turning all modules alike keeps the rings from lining up with the layers.
            detector.directions[:] = Rotation.random(rng=rng).apply(detector.directions)
        sensors = sensors_of(detector, medium.acceptance)
        exact, fast = PhotonEngine(medium, modules, oversize, device, sensors), TableEngine(tables, detector, sensors)
        light = emitters(share * photons / exact.mean_photons(emitters(1.0)).sum())

        owner, index = detector.module_index, tables.shower.group_index
        earliest = ((along + r * np.sqrt(index**2 - bool(length))) / LIGHT_SPEED)[owner]
        sums = np.zeros((2, 2, len(detector)))
        batches = [
            ((*hits, 1.0) for hits in exact.stream(light, int(rng.integers(2**31)))),
            (rows for seed in rng.integers(2**31, size=TABLE_RUNS).tolist() for rows in fast.stream(light, seed)),
        ]
        for engine, runs in enumerate((1, TABLE_RUNS)):
            for sensor, time, count in batches[engine]:
                for row, value in enumerate((np.ones(len(time)), np.log1p((time - earliest[sensor]).clip(0) / 10))):
                    sums[row, engine] += np.bincount(sensor, count * value, len(detector)) / runs
        straight = 0.75 * direction + 0.66 * sight if length else sight
        yield Pmts(r[owner], -(straight[owner] * detector.directions).sum(axis=1), *sums.reshape(4, -1))


def compare(tables: YieldTables, kind: str, source: str, sources: int, photons: float, seed: int, **options) -> Pmts:
    rng = np.random.default_rng(seed)
    parts = [part for _ in range(sources) for part in compare_source(tables, kind, source, photons, rng, **options)]
    return Pmts(*map(np.concatenate, zip(*parts, strict=True)))


def pooled(pmts: Pmts) -> Iterator[tuple[tuple[int, int], list[np.ndarray]]]:
    """For each shell, the sums of the last four columns in each range of `facing`."""
    for low, high in (shell for edges, _, _ in ZONES for shell in pairwise(edges)):
        shell = (low <= pmts.r) & (pmts.r < high)
        yield (low, high), [np.histogram(pmts.facing[shell], FACING_EDGES, weights=x[shell])[0] for x in pmts[2:]]


def report(pmts: Pmts) -> None:
    counted = pmts.photons >= MIN_HITS
    ratio, error = pmts.tables[counted] / pmts.photons[counted], pmts.photons[counted] ** -0.5
    if counted.any():
        print(
            f"  {counted.sum()} PMTs: tables / photons {ratio.mean():.3f} ± {ratio.std():.3f}, of which counting "
            f"explains {np.sqrt(np.mean(error**2)):.3f}; {np.mean(abs(ratio - 1) <= TOLERANCE):.1%} within 10%, "
            f"{np.mean(abs(ratio - 1) <= TOLERANCE + 2 * error):.1%} agree"
        )
    print("  Pooled, from facing away to facing the source: ratio of light (and of the mean log-delay)")
    for (low, high), (exact, fast, exact_delay, fast_delay) in pooled(pmts):
        cells = [
            f"{b / a:.2f} ({d / b / (c / a):.2f})" if a >= MIN_HITS else "-"
            for a, b, c, d in zip(exact, fast, exact_delay, fast_delay, strict=True)
        ]
        print(f"  {f'{low}-{high} m':>10}", *(f"{cell:>12}" for cell in cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", default="water", help="ice, water, or a folder of tables of one of the two")
    parser.add_argument("--kinds", nargs="+", default=["km3net"])
    parser.add_argument("--light", nargs="+", default=["shower", "muon", "short track"])
    parser.add_argument("--sources", type=int, default=2, help="of each kind of light")
    parser.add_argument("--photons", type=float, default=1e7, help="for each source")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, help="an .npz file for the counts of every PMT")
    args = parser.parse_args()
    tables, results = load_tables(args.tables), {}
    for kind in args.kinds:
        for source in args.light:
            pmts = compare(tables, kind, source, args.sources, args.photons, args.seed, device=args.device)
            print(f"{kind} in {tables.medium}, {source}")
            report(results.setdefault(f"{kind} {source}", pmts))
    if args.save:
        np.savez_compressed(args.save, **{name: np.array(pmts, np.float32) for name, pmts in results.items()})


if __name__ == "__main__":
    main()
