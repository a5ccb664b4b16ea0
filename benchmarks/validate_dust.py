"""Check the tables' light across the dust layer, which too few of the photon engine's photons cross.

In flat ice, the light on a whole plane of modules depends on heights alone. So a random walk in one dimension gives it,
with absorption as a weight. The walk shares only the medium's coefficients with the code that makes the tables.
"""

import argparse
import math

import numba
import numpy as np
from validate_depths import DUST_HALF_M, DUST_Z

from neptune.optics.emitters import TRACK_M_PER_GEV
from neptune.optics.media import load_medium
from neptune.optics.tables import load_tables
from neptune.optics.yields import mean_yield

BATCHES, FAINTEST, PLANES_M = 10, 1e-8, 100.0


@numba.njit(fastmath=True)
def walk(start, photons, rates, absorption, cosines, acceptance, rng):
    """Each layer's weighted path for one photon, times the acceptance. Lengths count in layers."""
    paths = np.zeros(rates.shape[1])
    for photon in range(photons):
        colour, z, layer, rise, weight = photon % len(rates), start, int(start), 2 * rng.random() - 1, 1.0
        while weight > FAINTEST and 0 <= layer < len(paths):
            free, to_edge = rng.standard_exponential() / rates[colour, layer], (layer + (rise > 0) - z) / rise
            length = min(free, to_edge)
            lost = weight * (1 - math.exp(-absorption[colour, layer] * length))
            paths[layer] += lost / absorption[colour, layer] * acceptance[int((rise + 1) / 2.0001 * len(acceptance))]
            z, weight = z + rise * length, weight - lost
            if to_edge < free:
                layer += 1 if rise > 0 else -1
                continue
            cosine = cosines[int(rng.random() * len(cosines))]
            rise = rise * cosine + math.sqrt(abs((1 - rise**2) * (1 - cosine**2))) * math.cos(math.pi * rng.random())
    return paths / photons


@numba.njit
def table_light(table, source_z, z, radius, directions):
    total = 0.0
    for i in range(len(z)):
        px, py, pz = directions[i]
        total += radius[i] * mean_yield(table, z[i], radius[i], 0.0, z[i] - source_z, px, py, pz)
    return 2 * np.pi * table.max_distance * total / len(z)


def compare(table, source_z, photons, rng):
    """The table's light over the walk's, and its error, on the planes beyond the dust. Showers point every way."""
    ice = load_medium("ice")
    step, cosines = ice.layer_thickness, ice.scattering_cosines
    heights = ice.z_bottom + step * (np.arange(ice.scattering.shape[1]) + 0.5)
    beyond = (heights - DUST_Z) * np.sign(DUST_Z - source_z) - DUST_HALF_M
    chosen = (beyond > 0) & (beyond < PLANES_M)
    optics = step * ice.scattering / (1 - cosines.mean()), step * ice.absorption, cosines, ice.acceptance
    paths = [walk((source_z - ice.z_bottom) / step, photons // BATCHES, *optics, rng)[chosen] for _ in range(BATCHES)]
    walked = np.mean(paths, axis=1) * ice.photons_per_m * TRACK_M_PER_GEV * np.pi * ice.module_radius**2

    count = 200_000
    z = rng.choice(heights[chosen], count) + step * rng.uniform(-0.5, 0.5, count)
    directions = rng.normal(size=(count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    ratio = table_light(table, source_z, z, rng.uniform(0, table.max_distance, count), directions) / walked.mean()
    return ratio, ratio * walked.std(ddof=1) / walked.mean() / np.sqrt(BATCHES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", default="ice", help="a folder of tables of the built-in ice")
    parser.add_argument("--photons", type=int, default=400_000, help="for each source")
    args = parser.parse_args()
    table, rng = load_tables(args.tables).shower, np.random.default_rng(0)
    for z in (-200.0, -140.0, -87.5, -35.0, 25.0):
        print("Shower at z = {:4.0f} m: tables / walk {:.3f} ± {:.3f}".format(z, *compare(table, z, args.photons, rng)))


if __name__ == "__main__":
    main()
