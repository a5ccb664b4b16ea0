"""The figures of docs/fits.md. Times are CPU time on one thread, without start-up."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from draw_showers import draw_showers
from processes import measure
from pyarrow import csv
from scipy.stats import chi2

from neptune.drawing.style import color
from neptune.evaluation.metrics import evaluate
from neptune.evaluation.plotting import GUIDE, finish, new_axes
from neptune.events import Events, write_store
from neptune.events.columns import directions, vectors
from neptune.events.frames import angle_between, arrival_angles
from neptune.fits.config import LikelihoodConfig
from neptune.fits.methods import fitter
from neptune.readers import read_events
from neptune.shifts.noise import add_noise
from neptune.simulation import SimulationConfig, simulate
from neptune.simulation.site import open_detector


def row(*cells, header=False):
    print("| " + " | ".join(map(str, cells)) + " |" + ("\n" + "|---" * len(cells) + "|") * header, flush=True)


def timed(method, events):
    """Predictions, and milliseconds an event."""
    method(events[:1])
    start = time.process_time()
    table = method(events)
    return table, 1e3 * (time.process_time() - start) / len(events)


def fit(method, events, tables, start=None, **options):
    return timed(fitter(method, LikelihoodConfig(tables=tables, workers=1, **options), start), events)


def errors_deg(events, table):
    return np.degrees(np.nan_to_num(angle_between(directions(table), directions(events.labels)), nan=np.pi))


def median(values, reference=None):
    """With its bootstrap error. Given a reference on the same events, the difference of medians, resampled in pairs."""
    reference = np.zeros(len(values)) if reference is None else reference
    picks = np.random.default_rng(0).integers(len(values), size=(2000, len(values)))
    spread = (np.median(values[picks], axis=1) - np.median(reference[picks], axis=1)).std()
    return f"{np.median(values) - np.median(reference):{'+' * bool(reference.any())}.2f} ± {spread:.2f}"


def percent(estimate):
    return f"{100 * estimate.value:.1f} ± {100 * estimate.error:.1f}"


def failures(table):
    return len(table) - table["status"].to_pylist().count("ok")


def table_showers(count, energy, arguments):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "showers.csv"
        csv.write_csv(draw_showers(open_detector(arguments.geometry, None), count, energy, seed=100), path)
        config = SimulationConfig(particles=path, geometry=arguments.geometry, tables=arguments.tables, workers=1)
        return Events.concatenate(list(simulate(config)))


def corrections(arguments):
    """The paper's Table 1, then the coverage of its last two rows, and three variants of the single cascade."""
    events = read_events(arguments.data)
    cases = {
        "None": ("cascade", events, {"birefringence": False, "tilt": False}),
        "Birefringence": ("cascade", events, {"tilt": False}),
        "+ tilt": ("cascade", events, {}),
        "+ two cascades": ("two-cascade", events, {}),
        "One cascade, 600 Hz of noise": ("cascade", add_noise(events, 600.0), {}),
        "One cascade, plain Poisson": ("cascade", events, {"model_error": 0.0}),
    }
    names = ("Median [°]", "Change [°]", "Energy resolution [%]", "Energy bias [%]", "Vertex [m]", "Reduced -ln L")
    row("Corrections", *names, "Failed", "ms/event", header=True)
    errors, coverage = [], {}
    for name, (method, sample, options) in cases.items():
        table, ms = fit(method, sample, arguments.tables, **options)
        errors.append(errors_deg(events, table))
        result = evaluate(events, table)
        energy = result["deposited_energy"].metrics
        change = median(errors[-1], errors[min(len(errors) - 2, 2)]) if len(errors) > 1 else ""
        reduced = np.nanmean(vectors(table, ["fit_reduced_likelihood"]))
        cells = (
            percent(energy["resolution"]),
            percent(energy["bias"]),
            f"{result['vertex'].metrics['median_m'].value:.1f}",
        )
        row(name, median(errors[-1]), change, *cells, f"{reduced:.3f}", failures(table), f"{ms:.0f}")
        axes = ("vertex_x", "vertex_y", "vertex_z", "vertex_t")
        pulls = (vectors(table, axes) - vectors(events.labels, axes)) / vectors(table, [f"{a}_sigma" for a in axes])
        inside = [f"{100 * share:.0f}" for share in (np.abs(pulls) <= 1).mean(axis=0)]
        coverage[name] = percent(result["direction"].metrics["coverage_68"]), percent(energy["coverage_68"]), *inside
    print()
    row("Truths in the 68% interval [%]", "Direction", "Energy", "x", "y", "z", "t", header=True)
    for name in list(coverage)[2:]:
        row(name, *coverage[name])


def hole_ice(arguments):
    """The same events, fitted with the right tables and with each of --wrong_tables."""
    events = read_events(arguments.data)
    true_zenith, right = arrival_angles(directions(events.labels))[0], None
    level = np.abs(np.cos(true_zenith)) < 0.5
    row(
        "Tables",
        "Median [°]",
        "Change [°]",
        "Zenith pull, within 30° of level [°]",
        "Steeper [°]",
        "Energy",
        header=True,
    )
    for tables in (arguments.tables, *arguments.wrong_tables):
        table = fit("cascade", events, tables)[0]
        found = errors_deg(events, table), *vectors(table, ["zenith", "deposited_energy"]).T
        right = right or found
        pull, ratio = np.nan_to_num(np.degrees(found[1] - right[1])), np.nanmedian(found[2] / right[2])
        changes = median(found[0], right[0]), median(pull[level]), median(pull[~level]), f"{ratio - 1:+.1%}"
        row(tables.name, median(found[0]), *(changes if found is not right else [""] * 4))


def tracks(arguments):
    clean = read_events(arguments.data)[: arguments.events]
    row("Noise [Hz]", "Line fit [°]", "Track fit [°]", "Ratio", "Coverage [%]", "Failed", "ms/event", header=True)
    for rate_hz in (0, 600):
        events = add_noise(clean, float(rate_hz)) if rate_hz else clean
        (table, ms), line = fit("track", events, arguments.tables), errors_deg(events, fitter("linefit")(events))
        errors, coverage = errors_deg(events, table), evaluate(events, table)["direction"].metrics["coverage_68"]
        ratio = f"{np.median(line) / np.median(errors):.1f}"
        row(rate_hz, median(line), median(errors), ratio, percent(coverage), failures(table), f"{ms:.1f}")


def methods(arguments):
    """Accuracy against time. The fit that starts from the first of --models includes that model's time."""
    import torch

    from neptune import load_model

    torch.set_num_threads(1)
    events = read_events(arguments.data)
    results = {"Line fit": timed(fitter("linefit"), events)}
    results |= {Path(name).name: timed(load_model(name).predict, events) for name in arguments.models}
    results["Likelihood"] = fit("cascade", events, arguments.tables)
    first = Path(arguments.models[0]).name
    table, ms = fit("cascade", events, arguments.tables, results[first][0])
    results[f"Likelihood from {first}"] = table, ms + results[first][1]
    row("Method", "Median [°]", "ms/event", header=True)
    ax = new_axes("CPU time for an event [ms]", "Median angular error [°]")
    for index, (name, (table, ms)) in enumerate(results.items()):
        row(name, median(errors_deg(events, table)), f"{ms:.3g}")
        ax.loglog(ms, np.median(errors_deg(events, table)), "osD^vP"[index % 6], color=color(index), label=name)
    ax.set_yticks([5, 10, 20, 50, 90], [5, 10, 20, 50, 90])
    ax.minorticks_off()
    if arguments.plot:
        finish(ax).savefig(arguments.plot, dpi=90)


def zenith(arguments):
    """Look for spikes among the fitted zeniths of isotropic table-engine showers."""
    events = table_showers(arguments.events or 20_000, 1e3, arguments)
    table = fit("cascade", events, arguments.tables)[0]
    fitted = vectors(table, ["zenith"])[:, 0]
    degrees, edges = np.degrees(fitted[np.isfinite(fitted)]), np.arange(181.0)
    counts, solid_angle = np.histogram(degrees, edges)[0], -np.diff(np.cos(np.radians(edges)))
    cosine = np.cos(np.radians(edges[:-1] + 0.5))
    smooth = solid_angle * np.polynomial.Legendre.fit(cosine, counts / solid_angle, 4, w=solid_angle**0.5)(cosine)
    pulls = (counts - smooth) / np.sqrt(smooth)
    folded = [part.reshape(-1, 5).sum(axis=0) for part in (counts, smooth)]
    folded_chi2 = ((folded[0] - folded[1]) ** 2 / folded[1]).sum()
    print(f"{len(events):,} events, {failures(table)} failed. Bins of 1° against a quartic in cos(zenith):")
    total = pulls @ pulls
    print(f"chi² = {total:.0f} for 175 (p = {chi2.sf(total, 175):.2f}), largest pull {np.abs(pulls).max():.1f}")
    print(f"Folded at 5°: chi² = {folded_chi2:.1f} for 4 (p = {chi2.sf(folded_chi2, 4):.2f})")
    for name, cap in (("top", slice(0, 5)), ("bottom", slice(175, 180))):
        print(f"Within 5° of the {name}: {counts[cap].sum()}, with {smooth[cap].sum():.0f} expected")
    ax = new_axes("Fitted zenith [°]", "Events in 1°", (7.5, 3.2))
    ax.stairs(counts, edges, color=color(0), label="Fitted")
    ax.plot(edges[:-1] + 0.5, len(degrees) * solid_angle / 2, label="Isotropic, as injected", **GUIDE)
    if arguments.plot:
        finish(ax).savefig(arguments.plot, dpi=90)


def speed(arguments):
    """On table-engine showers. The memory is that of the whole command."""
    row("Energy [GeV]", "Method", "Median [°]", "Median ms", "Slowest ms", "Peak MB", header=True)
    for energy, count in ((1e3, 40), (1e5, 40), (1e7, 4)):
        events = table_showers(count, energy, arguments)
        for method in ("cascade", "two-cascade"):
            apply = fitter(method, LikelihoodConfig(tables=arguments.tables, workers=1))
            apply(events[0])
            clock, parts = [time.process_time()], []
            for index in range(len(events)):
                parts.append(apply(events[index]))
                clock.append(time.process_time())
            with tempfile.TemporaryDirectory() as folder:
                write_store(Path(folder) / "events", [events[:4]], {})
                options = [
                    "--method",
                    method,
                    "--out",
                    "fit.parquet",
                    *["--tables", arguments.tables] * bool(arguments.tables),
                ]
                peak_mb = measure("-m", "neptune", "fit", "events", *options, cwd=folder).peak_mb
            ms, error = 1e3 * np.diff(clock), median(errors_deg(events, pa.concat_tables(parts)))
            row(f"{energy:.0e}", method, error, f"{np.median(ms):.0f}", f"{ms.max():.0f}", f"{peak_mb:.0f}")


def doubles(arguments):
    """The likelihood ratio as a score, on contained table-engine showers of which half are double."""
    config = SimulationConfig(
        kind="double-cascade", events=arguments.events or 80, double_share=0.5, contained=True,
        min_energy=1e5, max_energy=1e6, geometry=arguments.geometry, tables=arguments.tables, workers=1, seed=100,
    )  # fmt: skip
    events = Events.concatenate(list(simulate(config)))
    table, ms = fit("two-cascade", events, arguments.tables)
    metrics = evaluate(events, table)["is_double_cascade"].metrics
    miss = np.abs(vectors(table, ["fit_separation"])[:, 0] - events.label("decay_length"))
    row("ROC-AUC [%]", "Of the charge alone [%]", "Error of the separation [m]", "Failed", "ms/event", header=True)
    miss = median(np.nan_to_num(miss[events.label("is_double_cascade") == 1], nan=np.inf))
    row(percent(metrics["roc_auc"]), percent(metrics["charge_roc_auc"]), miss, failures(table), f"{ms:.0f}")


def main():
    parts = {part.__name__: part for part in (corrections, hole_ice, tracks, methods, zenith, speed, doubles)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", nargs="?", help="photon-engine events, for the first four parts")
    parser.add_argument("--tables", type=lambda path: Path(path).resolve())
    parser.add_argument("--wrong_tables", type=Path, nargs="+", default=[])
    parser.add_argument("--models", nargs="+", default=["neptune-small-direction", "neptune-hexcnn"])
    parser.add_argument("--geometry", default="icecube", help="for the parts that simulate")
    parser.add_argument("--events", type=int)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    if arguments.data is None and arguments.part in list(parts)[:4]:
        parser.error(f"{arguments.part} needs the data")
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
