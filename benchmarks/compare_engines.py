"""The table engine against the photon engine on whole events, with the same showers and muon losses in both."""

import argparse

import numpy as np

from neptune.optics.emitters import Emitters
from neptune.simulation import SimulationConfig
from neptune.simulation.emission import emit, landmarks
from neptune.simulation.engines import Engine, open_engine
from neptune.simulation.particles import CASCADE, HADRON, MUON, one_per_event
from neptune.simulation.readout import collect
from neptune.simulation.site import Site, open_detector

EVENTS = {
    "Electron, 3 TeV, deep": (CASCADE, 3e3, (-130, 95, -280), (0.6, 0.0, 0.8)),
    "Hadrons, 3 TeV, shallow": (HADRON, 3e3, (205, -160, 240), (0.0, 0.8, -0.6)),
    "Electron, 10 TeV, dust layer": (CASCADE, 1e4, (60, 250, -80), (-1.0, 0.0, 0.0)),
    "Muon, 5 TeV, through-going": (MUON, 5e3, (-680, 20, 560), (0.8, 0.0, -0.6)),
    "Muon, 500 GeV, starting": (MUON, 500, (20, -30, -290), (0.0, 0.6, 0.8)),
    "Muon, 60 GeV, starts and stops": (MUON, 60, (-40, -45, -200), (0.6, 0.0, -0.8)),
}


def summary(engine: Engine, emitters: Emitters, repeats: int, owner: np.ndarray) -> tuple[np.ndarray, ...]:
    """Per module: photoelectrons over all repeats and their median time. Also the modules hit in each repeat."""
    runs = [collect(engine.stream(emitters, 1000 * seed)) for seed in range(repeats)]
    sensor, time, count = map(np.concatenate, zip(*runs, strict=True))
    total, order = np.bincount(owner[sensor], count, owner.max() + 1), np.lexsort((time, owner[sensor]))
    middle = np.searchsorted(np.cumsum(count[order]), np.cumsum(total) - total / 2).clip(max=len(order) - 1)
    return total, time[order][middle], np.array([len(np.unique(owner[run.sensor])) for run in runs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--geometry", default="icecube")
    parser.add_argument("--tables")
    parser.add_argument("--gev", type=float, default=3e4, help="repeat each event until it has shone this much")
    parser.add_argument("--only", default="", help="only the events with this in their name")
    parser.add_argument("--oversize", type=float, default=5.0)
    arguments = parser.parse_args()
    detector = open_detector(arguments.geometry, None)
    tables, photons = (
        open_engine(SimulationConfig(kind="track", events=1, **settings), detector)
        for settings in ({"tables": arguments.tables}, {"engine": "photons", "oversize": arguments.oversize})
    )
    site = Site(detector, tables.density, 0.0)

    print("Tables over photons. The last two columns are medians over the modules with 50 photoelectrons or more.\n")
    print("| Event | Total PE | Modules hit | Modules compared | Error in PE | Error in median time |")
    print("|---" * 6 + "|")
    for name, (kind, energy, start, direction) in EVENTS.items():
        if arguments.only not in name:
            continue
        particles = one_per_event(kind, np.array([energy], float), np.array([start], float), np.array([direction]))
        emitters, fates = emit(particles, landmarks(site, particles), site.density, seed=0)
        repeats = int(np.ceil(arguments.gev / fates.deposited_energy.sum()))
        exact, exact_ns, exact_hit = summary(photons, emitters, repeats, detector.module_index)
        fast, fast_ns, fast_hit = summary(tables, emitters, 10 * repeats, detector.module_index)
        fast, bright = fast / 10, exact >= 50
        ratio, errors = fast.sum() / exact.sum(), " | "
        if bright.any():
            charge, time_ns = np.abs(fast[bright] / exact[bright] - 1), np.abs(fast_ns - exact_ns)[bright]
            errors = f"{np.median(charge):.0%} | {np.median(time_ns):.0f} ns"
        print(
            f"| {name} | {ratio:.2f} ± {ratio / np.sqrt(exact.sum()):.2f} | {fast_hit.mean() / exact_hit.mean():.2f} "
            f"| {bright.sum()} | {errors} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
