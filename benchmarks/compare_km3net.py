"""neptune's simulation against KM3NeT's own, on the particles and geometries of the km3net-testdata package.

Both sets of events hold noise and have passed their trigger, and the same cut picks the particles' hits from both.
Nothing in neptune is tuned to these samples.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import awkward as ak
import h5py
import km3net_testdata
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import uproot
from matplotlib.figure import Figure

import neptune
from neptune.events import Events
from neptune.events.frames import GROUP_SPEED_M_PER_NS, LIGHT_SPEED_M_PER_NS
from neptune.readers.km3net_truth import simulation_zero
from neptune.simulation import SimulationConfig, simulate

ARCA = "detx/KM3NeT_-00000001_20171212.detx"
SAMPLES = {
    "ORCA, muon neutrinos": ("offline/mcv6.0.gsg_muon_highE-CC_50-500GeV.*.905.root", "detx/D_ORCA006_*.detx"),
    "ARCA, atmospheric muons": ("hdf5/mupage_ARCA.h5", ARCA),
    "ARCA, electron neutrinos": ("offline/mcv6.gsg_nue-CCHEDIS_1e4-1e6GeV.*.root", ARCA),
}
COUNTS = ("Modules hit", "PMTs hit", "Coincidences")
FACING, RESIDUAL = "Cosine towards the light", "Time residual (ns)"
RESIDUALS_NS, REACH_M = (-15, 150), 200
"""The particles' hits come so long after the first direct light, and from no farther than this."""
COSINE = 1 / 1.35
"""Of the Cherenkov angle."""
FIELDS = ("energy", "x", "y", "z", "t", "dir_x", "dir_y", "dir_z")


def data_file(pattern):
    (path,) = Path(km3net_testdata.data_path("detx")).parent.glob(pattern)
    return path


def particles_of(path, events):
    """The file's final particles as `simulate` takes them, on the clock of its hits. Events count from 0."""
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            tracks, info = file["mc_tracks"][:], file["event_info"][:]
        event, code = tracks["group_id"], tracks["type"]
        values = [tracks[name] for name in ("energy", "pos_x", "pos_y", "pos_z", "time", *FIELDS[5:])]
        zero = simulation_zero(info["mc_time"], info["frame_index"])
    else:
        names = ("type", "E", "pos.x", "pos.y", "pos.z", "t", "dir.x", "dir.y", "dir.z")
        with uproot.open(path) as file:
            is_final = file["E"]["mc_trks.status"].array() == 1
            code, *values = (ak.to_numpy(ak.flatten(file["E"][f"mc_trks.{name}"].array()[is_final])) for name in names)
        event, zero = np.repeat(np.arange(len(events)), ak.to_numpy(ak.sum(is_final, axis=1))), events.label("vertex_t")
        values[4] = values[4] * 1e9  # gSeaGen 7.0 gives the time at which a muon arrives from afar in seconds.
    table = dict(zip(FIELDS, values, strict=True))
    table["t"] = table["t"] + zero[event]
    # A baryon's mass is not spent in its shower.
    table["energy"] = np.maximum(table["energy"] - 0.938 * (code > 1000), 1e-3)
    kind = np.select([np.abs(code) == 13, np.isin(np.abs(code), (11, 22, 111))], ["muon", "cascade"], "hadron")
    return pa.table({"event_id": event, "kind": kind, **table})


def first_light(particles, positions):
    """For each place: when the first direct light comes, the direction towards its source, and that one's distance."""
    start, direction = (np.column_stack([particles[name] for name in names]) for names in (FIELDS[1:4], FIELDS[5:]))
    offset = positions[:, None] - start
    along = np.einsum("npx,px->np", offset, direction)
    across = np.sqrt(np.maximum((offset**2).sum(axis=-1) - along**2, 0))
    flown = np.maximum(along - across * COSINE / np.sqrt(1 - COSINE**2), 0) * (np.array(particles["kind"]) == "muon")
    ray = offset - flown[..., None] * direction
    path = np.linalg.norm(ray, axis=-1)
    time = np.array(particles["t"]) + flown / LIGHT_SPEED_M_PER_NS + path / GROUP_SPEED_M_PER_NS
    first = np.arange(len(positions)), time.argmin(axis=1)
    return time[first], -ray[first] / path[first][:, None], path[first]


def measure(event, particles):
    """The counts of one event, and the cosine and the residual of the first hit on each of its lit PMTs."""
    detector = event.detector
    modules, place = np.unique(detector.module_index[event.sensor], return_inverse=True)
    time, towards, path = (values[place] for values in first_light(particles, detector.module_positions[modules]))
    # The hits' own positions count. In the ORCA sample they lie about 2 m above those of its geometry file.
    offset = np.column_stack([event.x, event.y, event.z]) - detector.module_positions[modules][place]
    residual = event.time - time + np.einsum("nx,nx->n", offset, towards) / GROUP_SPEED_M_PER_NS
    rows = np.flatnonzero((residual > RESIDUALS_NS[0]) & (residual < RESIDUALS_NS[1]) & (path < REACH_M))
    first = rows[np.unique(event.sensor[rows], return_index=True)[1]]
    rows = rows[np.argsort(place[rows], kind="stable")]
    is_pair = (np.diff(place[rows]) == 0) & (np.diff(event.sensor[rows]) != 0) & (np.diff(event.t[rows]) <= 10)
    counts = len(set(place[rows])), len(first), len(set(place[rows[1:][is_pair]]))
    facing = np.einsum("nx,nx->n", detector.directions[event.sensor[first]], towards[first])
    return dict(zip(COUNTS, np.array(counts)[:, None], strict=True)) | {FACING: facing, RESIDUAL: residual[first]}


def compare(pattern, geometry, repeats, engine):
    """Pairs of KM3NeT's and neptune's measurements, grouped by KM3NeT's event, and the share that neptune triggers."""
    path, geometry = data_file(pattern), str(data_file(geometry))
    theirs = neptune.read_events(path, geometry=geometry, pulses="all")
    particles, pairs = particles_of(path, theirs), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(particles, table := Path(folder) / "particles.parquet")
        for seed in range(repeats):
            config = SimulationConfig(particles=table, geometry=geometry, noise=True, seed=seed, engine=engine)
            for ours in Events.concatenate(list(simulate(config))):
                own = particles.filter(np.array(particles["event_id"]) == (number := int(ours.event_id[0])))
                pairs[number].append((measure(theirs[number], own), measure(ours, own)))
    return list(pairs.values()), sum(map(len, pairs.values())) / repeats / len(theirs)


def pooled(groups, name):
    return [np.concatenate([pair[side][name] for group in groups for pair in group]) for side in (0, 1)]


def summary(groups, name):
    """KM3NeT's value and neptune's: the mean or, for residuals, the distance between the quartiles."""
    return [np.ptp(np.quantile(v, [0.25, 0.75])) if name == RESIDUAL else v.mean() for v in pooled(groups, name)]


def draw(ax, groups, name):
    theirs, ours = pooled(groups, name)
    if name in COUNTS:
        limits = 0.7 * max(min(theirs.min(), ours.min()), 1), 1.5 * max(theirs.max(), ours.max())
        ax.plot(limits, limits, color="0.6", linewidth=1)
        ax.loglog(theirs, ours, ".", markersize=3, alpha=0.6)
        ax.set(xlim=limits, ylim=limits, xlabel=f"{name}, KM3NeT", ylabel="neptune")
        ax.tick_params(which="minor", labelbottom=False, labelleft=False)
        return
    edges = np.linspace(-1, 1, 26) if name == FACING else np.linspace(*RESIDUALS_NS, 56)
    ax.hist(theirs, edges, density=True, color="0.8", label="KM3NeT")
    ax.hist(ours, edges, density=True, histtype="step", linewidth=1.5, label="neptune")
    ax.set(xlabel=name, ylabel="Density of lit PMTs", yscale="linear" if name == FACING else "log")
    if name == FACING:
        ax.legend(frameon=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="how often each event is simulated")
    parser.add_argument("--engine", default="tables")
    parser.add_argument("--samples", type=int, nargs="+", default=range(len(SAMPLES)), help="by number, from 0")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()

    figure, rng = Figure(figsize=(11, 13), layout="constrained"), np.random.default_rng(0)
    axes = figure.subplots(5, len(SAMPLES))
    print("| Sample | Quantity | KM3NeT | neptune | Ratio |\n" + "|---" * 5 + "|")
    for column in arguments.samples:
        sample, files = list(SAMPLES.items())[column]
        groups, share = compare(*files, arguments.repeats, arguments.engine)
        axes[0, column].set_title(sample)
        print(f"| {sample} | Share that triggers | 1 | {share:.2f} | |")
        for ax, name in zip(axes[:, column], (*COUNTS, FACING, RESIDUAL), strict=True):
            theirs, ours = summary(groups, name)
            draws = ([groups[row] for row in rng.integers(len(groups), size=len(groups))] for _ in range(100))
            error = np.std([np.divide(*summary(again, name)[::-1]) for again in draws])
            print(f"| | {name} | {theirs:.3g} | {ours:.3g} | {ours / theirs:.2f} ± {error:.2f} |", flush=True)
            draw(ax, groups, name)
    if arguments.plot:
        figure.savefig(arguments.plot, dpi=80)


if __name__ == "__main__":
    main()
