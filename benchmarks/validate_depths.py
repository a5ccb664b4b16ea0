"""Compare the table engine with the photon engine at every depth of the built-in ice, and across its dust layer.

Showers and muons lie among random strings of standard modules. Modules are pooled by distance and by height, and a pool
counts if the photon engine gives it 400 photoelectrons.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from scenes import Scene, add_options, both_engines, detector_of, unit

from neptune.optics.tables import load_tables

DUST_Z, DUST_HALF_M = -87.0, 45.0
SOURCE_Z = [-740, -600, -400, -260, -200, -160, -130, -110, -87, -65, -45, -15, 30, 120, 250, 380, 470, 520, 560, 600]
MODULE_Z = np.arange(-760.0, 621.0, 10.0)
DISTANCES = (20, 40, 70, 110, 160, 220, 300)
POOL_HEIGHT_M, MIN_HITS, TOLERANCE = 40.0, 400, 0.1


def scene_at(z: float, is_track: bool, photons: float, rng: np.random.Generator) -> Scene:
    """Muons are level to 15°, so that they stay at about their depth."""
    centre = np.append(rng.uniform(-400, 400, 2), z)
    direction = unit(rng.normal(size=3) * [1, 1, 0.15 if is_track else 1])
    spread, turn = rng.uniform(15, 250, 30), rng.uniform(0, 2 * np.pi, 30)
    strings = centre[:2] + spread[:, None] * np.column_stack([np.cos(turn), np.sin(turn)])
    modules = np.array([[x, y, height] for x, y in strings for height in MODULE_Z])
    offset = modules - centre
    r = np.linalg.norm(np.cross(offset, direction) if is_track else offset, axis=1)
    detector = detector_of(modules[(r >= DISTANCES[0]) & (r < DISTANCES[-1])], "ice", "dom")
    return Scene(detector, centre, direction, (-900, 500) if is_track else (0, 0), 12.0, photons * (1 + is_track))


def pools(scene: Scene, exact: np.ndarray, fast: np.ndarray) -> Iterator[tuple[str, float, float, float]]:
    """The region, the photon engine's count, and the tables' ratios of light and of mean log-delay."""
    z, source = scene.detector.positions[:, 2], scene.centre[2] - DUST_Z
    keys = np.column_stack([np.digitize(scene.placement()[0], DISTANCES), np.rint((z - DUST_Z) / POOL_HEIGHT_M)])
    keys, index = np.unique(keys, axis=0, return_inverse=True)
    sums = [np.bincount(index, row) for row in (*exact, *fast)]
    for (_, level), count, delay, fast_count, fast_delay in zip(keys, *sums, strict=True):
        if count < MIN_HITS:
            continue
        module = level * POOL_HEIGHT_M
        regions = {
            "source in the dust": abs(source) <= DUST_HALF_M,
            "module in the dust": abs(module) <= DUST_HALF_M,
            "across the dust": source * module < 0,
            "above 1500 m": max(source, module) + DUST_Z > 448,
            "below 2450 m": min(source, module) + DUST_Z < -502,
            "elsewhere": True,
        }
        yield max(regions, key=regions.get), count, fast_count / count, fast_delay / fast_count / (delay / count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", default="ice", help="a folder of tables of the built-in ice")
    parser.add_argument("--photons", type=float, default=3e6, help="for each shower, and twice that for each muon")
    add_options(parser)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    scenes = {
        f"{kind} {z}": scene_at(z, kind == "muon", args.photons, rng) for kind in ("shower", "muon") for z in SOURCE_Z
    }
    rows = {}
    for name, *result in both_engines(scenes, load_tables(args.tables), args):
        for region, *numbers in pools(*result):
            rows.setdefault((name.split()[0], region), []).append(numbers)
    print(f"{'':28}{'pools':>6}{'light ratio':>16}{'counting':>10}{'within 10%':>12}{'log-delay ratio':>18}")
    for (kind, region), numbers in sorted(rows.items()):
        count, light, delay = np.array(numbers).T
        print(
            f"{kind:7}{region:21}{len(count):6}{light.mean():9.3f} ±{light.std():.3f}{np.mean(1 / count) ** 0.5:10.3f}"
            f"{np.mean(abs(light - 1) <= TOLERANCE):12.1%}{delay.mean():11.3f} ±{delay.std():.3f}"
        )


if __name__ == "__main__":
    main()
