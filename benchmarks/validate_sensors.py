"""Compare the table engine with the photon engine, PMT by PMT, for random sources among random modules of one kind.

A PMT counts if it has at least 400 photoelectrons from the photon engine, and agrees if the engines are within 10% plus
two standard errors. To reach the dim ones too, PMTs are also pooled by distance and by how they face the source.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from scenes import Scene, add_options, both_engines, detector_of, unit
from scipy.spatial.transform import Rotation

from neptune.optics.tables import load_tables

# Shell edges, oversize, and share of the photons. Near modules must stay small.
ZONES = [((8, 15, 30), 4.0, 0.3), ((30, 60, 100, 160), 12.0, 0.7)]
MODULES_PER_SHELL = 40
FACING_EDGES = (-1, -0.6, -0.2, 0.2, 0.6, 1)
MIN_HITS, TOLERANCE = 400, 0.1
SOURCES = {"shower": ((0, 0), 0), "muon": ((-800, 200), 150), "short-track": ((-50, 50), 160)}
"""Each one's span, and the length of the stretch along which the modules lie."""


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


def scenes_of(medium: str, kind: str, source: str, photons: float, rng: np.random.Generator) -> Iterator[Scene]:
    centre, direction = rng.uniform([-400, -400, -420], [400, 400, 420]), unit(rng.normal(size=3))
    span, stretch = SOURCES[source]
    for edges, oversize, share in ZONES:
        r = np.concatenate([rng.uniform(low, high, MODULES_PER_SHELL) for low, high in pairwise(edges)])
        sight = rng.normal(size=(len(r), 3))
        sight = unit(sight - bool(stretch) * np.outer(sight @ direction, direction))
        along = rng.uniform(-0.5, 0.5, len(r)) * stretch
        detector = detector_of(centre + r[:, None] * sight + np.outer(along, direction), medium, kind)
        if len(detector) > len(r):  # Turning the modules keeps their rings from lining up with the layers.
            detector.directions[:] = Rotation.random(rng=rng).apply(detector.directions)
        yield Scene(detector, centre, direction, span, oversize, share * photons)


def pmts_of(scene: Scene, exact: np.ndarray, fast: np.ndarray) -> Pmts:
    (r, sight, _), owner = scene.placement(), scene.detector.module_index
    straight = 0.75 * scene.direction + 0.66 * sight if scene.is_track else sight
    facing = -(straight[owner] * scene.detector.directions).sum(axis=1)
    return Pmts(r[owner], facing, exact[0], fast[0], exact[1], fast[1])


def joined(parts: list[Pmts]) -> Pmts:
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
    parser.add_argument("--light", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--sources", type=int, default=2, help="of each kind of light")
    parser.add_argument("--photons", type=float, default=1e7, help="for each source")
    add_options(parser)
    args = parser.parse_args()
    tables, scenes, groups = load_tables(args.tables), {}, defaultdict(list)
    for kind, source, number in product(args.kinds, args.light, range(args.sources)):
        rng = np.random.default_rng([args.seed, number, *kind.encode()])
        for zone, scene in enumerate(scenes_of(tables.medium, kind, source, args.photons, rng)):
            scenes[f"{kind}, {source}: {number}, {zone}"] = scene
    for name, *result in both_engines(scenes, tables, args):
        groups[name.split(":")[0]].append(pmts_of(*result))
    for name, parts in groups.items():
        print(name)
        report(joined(parts))


if __name__ == "__main__":
    main()
