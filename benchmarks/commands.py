"""Every command and public function on a small and a large input: CPU time, start-up included, and peak memory.

`tabulate` takes minutes, `scan` is many likelihood fits of one event, and `demo` is these commands in a row: --slow
adds them. Each runs on one thread, unless --wall asks for the wall time on all cores.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from processes import measure

from neptune import cli

TRAIN = "--preset tiny --epochs 1"
COMMANDS = {
    "--help": "--help",
    "simulate": "simulate --kind track --events {events} --out tracks",
    "noise": "noise tracks --rate_hz 500 --out noisy",
    "shift": "shift tracks --noise_hz 500 --burst_hz 10 --dead_modules 0.02 --time_smear_ns 5 --out shifted",
    "convert": "convert hits.parquet --out converted",
    "inspect": "inspect noisy --out inspected",
    "pretrain": f"pretrain --data noisy {TRAIN} --out encoder",
    "finetune": f"finetune --data tracks --task direction {TRAIN} --pretrained encoder --out model",
    "calibrate": "calibrate model noisy --out calibrated",
    "predict": "predict model noisy --out model.parquet",
    "export": "export model --out model.onnx",
    "predict (ONNX)": "predict model.onnx noisy --out onnx.parquet",
    "fit": "fit noisy --method linefit --out line.parquet",
    "evaluate": "evaluate noisy model.parquet line.parquet --out evaluated",
    "compare": "compare tracks noisy --out compared",
    "study": "study --config study.yaml --data tracks --out studied",
}
STUDY = """
seeds: 1
methods: [{name: Model, checkpoints: [model]}, {name: Line fit, fit: linefit}]
shifts: [{name: Noise, vary: noise_hz, strengths: [100, 500]}]
"""
SLOW_COMMANDS = {
    "simulate (one shower)": "simulate --kind cascade --events 1 --min_energy 1e4 --max_energy 2e4 --out shower",
    "scan": "scan shower --out scan.png",
    "tabulate": "tabulate --ice ice --out tables",
    "demo": "demo",
}
FUNCTIONS = {
    "read_events": "events()",
    "load_model": "neptune.load_model('model')",
    "model.predict": "neptune.load_model('model').predict(events())",
    "model.embed": "neptune.load_model('encoder').embed(events())",
    "sample_and_group": "e = events(); neptune.ops.sample_and_group(np.stack([e.x, e.y, e.z, e.t], 1), e.offsets)",
}
PREAMBLE = "import neptune, numpy as np; events = lambda: neptune.read_events('noisy'); "
HIT_TABLE = (
    "import pyarrow as pa, pyarrow.parquet as pq; e = events(); "
    "hits = pa.table(dict(event_id=e.event_index, x=e.x, y=e.y, z=e.z, t=e.t, charge=e.charge)); "
    "pq.write_table(hits, 'hits.parquet')"
)


def run_all(events, commands):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HF_DATASETS_CACHE"] = str(Path(folder) / "cache")
        (Path(folder) / "study.yaml").write_text(STUDY)
        for name, line in commands.items():
            if name == "convert":
                measure("-c", PREAMBLE + HIT_TABLE, cwd=folder)
            yield name, measure("-m", "neptune", *line.format(events=events).split(), cwd=folder)
        for name, code in FUNCTIONS.items():
            yield name, measure("-c", PREAMBLE + code, cwd=folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[500, 5000], help="tracks in each input")
    parser.add_argument("--slow", action="store_true")
    parser.add_argument("--wall", action="store_true", help="wall time on all cores, for a quiet machine")
    options = parser.parse_args()
    if untimed := cli.COMMANDS.keys() - {*COMMANDS, *SLOW_COMMANDS}:
        parser.error(f"add a line for {', '.join(sorted(untimed))} to this benchmark")
    if not options.wall:
        os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    unit = "s" if options.wall else "CPU s"

    def cells(usage):
        return f"{usage.wall_s if options.wall else usage.cpu_s:.1f} | {usage.peak_mb:.0f}"

    results = [{} for _ in options.events]
    for events, result in zip(options.events, results, strict=True):
        for name, usage in run_all(events, COMMANDS):
            result[name] = usage
            print(f"{events:,} tracks, {name}: {cells(usage)}", file=sys.stderr, flush=True)
    print("| Work | " + " | ".join(f"{events:,} tracks: {unit} | MB" for events in options.events) + " |")
    print("|---" * (1 + 2 * len(results)) + "|")
    for name in results[0]:
        print(f"| `{name}` | " + " | ".join(cells(result[name]) for result in results) + " |")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HF_DATASETS_CACHE"] = str(Path(folder) / "cache")
        for name, line in SLOW_COMMANDS.items() if options.slow else ():
            print(f"| `{name}` | {cells(measure('-m', 'neptune', *line.split(), cwd=folder))} |", flush=True)


if __name__ == "__main__":
    main()
