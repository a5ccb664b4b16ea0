"""Write a particle table of contained, isotropic electromagnetic showers, for `neptune simulate --particles`.

The vertices imitate IceCube's high-energy starting events, on which its spline fit was judged: clear of the outer
strings, the top and the bottom, and outside the dust layer.
"""

import argparse

import numpy as np
import pyarrow as pa
from pyarrow import csv

from neptune.events.frames import DIRECTION_LABELS
from neptune.simulation.site import open_detector
from neptune.simulation.volumes import Volume

SIDE_M, TOP_M, BOTTOM_M = 50.0, 90.0, 10.0
DUST_Z_M = (-200.0, -50.0)


def draw_showers(detector, count, energy, seed):
    rng = np.random.default_rng(seed)
    volume = Volume(detector.module_positions - detector.origin)
    vertex = volume.draw_inside(4 * count + 100, rng)
    turns = np.arange(12) * np.pi / 6
    steps = [(SIDE_M * np.cos(turn), SIDE_M * np.sin(turn), 0) for turn in turns] + [(0, 0, TOP_M), (0, 0, -BOTTOM_M)]
    clear = np.all([volume.contains(vertex + step) for step in steps], axis=0)
    vertex = vertex[clear & ((vertex[:, 2] < DUST_Z_M[0]) | (vertex[:, 2] > DUST_Z_M[1]))][:count] + detector.origin
    direction = rng.standard_normal((count, 3))
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    columns = {"event_id": np.arange(count), "kind": ["cascade"] * count, "energy": np.full(count, energy)}
    columns |= dict(zip(("x", "y", "z", *DIRECTION_LABELS), [*vertex.T, *direction.T], strict=True))
    return pa.table(columns | {"t": np.zeros(count)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="a CSV file")
    parser.add_argument("--geometry", default="icecube")
    parser.add_argument("--events", type=int, default=300)
    parser.add_argument("--energy", type=float, default=1e4, help="GeV")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    detector = open_detector(arguments.geometry, None)
    csv.write_csv(draw_showers(detector, arguments.events, arguments.energy, arguments.seed), arguments.out)


if __name__ == "__main__":
    main()
