"""Write a particle table of isotropic muons that cross the detector, for `neptune simulate --particles`."""

import argparse

import numpy as np
import pyarrow as pa
from pyarrow import csv

from neptune.events.frames import DIRECTION_LABELS
from neptune.simulation.site import open_detector

IMPACT_M, UPSTREAM_M = 450.0, 750.0


def draw_muons(detector, count, min_energy, max_energy, seed):
    """Even in log energy, and even over a disc around the detector's origin."""
    rng = np.random.default_rng(seed)
    direction = rng.standard_normal((count, 3))
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    sideways = np.cross(direction, rng.standard_normal((count, 3)))
    sideways *= IMPACT_M * np.sqrt(rng.random((count, 1))) / np.linalg.norm(sideways, axis=1, keepdims=True)
    start = detector.origin + sideways - UPSTREAM_M * direction
    energy = min_energy * (max_energy / min_energy) ** rng.random(count)
    columns = {"event_id": np.arange(count), "kind": ["muon"] * count, "energy": energy, "t": np.zeros(count)}
    return pa.table(columns | dict(zip(("x", "y", "z", *DIRECTION_LABELS), [*start.T, *direction.T], strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="a CSV file")
    parser.add_argument("--geometry", default="icecube")
    parser.add_argument("--events", type=int, default=250)
    parser.add_argument("--min_energy", type=float, default=300, help="GeV")
    parser.add_argument("--max_energy", type=float, default=1e4, help="GeV")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    detector = open_detector(given.geometry, None)
    csv.write_csv(draw_muons(detector, given.events, given.min_energy, given.max_energy, given.seed), given.out)


if __name__ == "__main__":
    main()
