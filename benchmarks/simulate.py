"""Speed, size and memory of `neptune simulate`, from start-up to a finished store."""

import argparse
import tempfile
from pathlib import Path

from processes import Usage, measure

from neptune.events import EventStore

CASES = {
    "few tracks": (0.005, "--kind track"),
    "tracks": (1, "--kind track"),
    "tracks in ARCA": (0.25, "--kind track --geometry arca"),
    "tracks in ARCA with noise": (0.15, "--kind track --geometry arca --noise"),
    "cascades": (0.25, "--kind double-cascade"),
    "bundles": (0.05, "--kind bundle"),
    "10 PeV showers": (0.005, "--kind cascade --contained --min_energy 1e7 --max_energy 1e7"),
}
"""Each case's share of --events, and its options."""


def simulate(events: int, options: list[str], out: Path) -> Usage:
    return measure("-m", "neptune", "simulate", "--events", events, "--out", out, "--overwrite", "--seed", 0, *options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000, help="of the track case; the others take fewer")
    parser.add_argument("--workers", default="2")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()

    print("| Case | Events | Events/s | CPU ms/event | Recorded PE/s | Pulses/event | kB/event | Peak MB |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "events"
        simulate(20, ["--kind", "track"], out)  # Fills numba's cache.
        for name in arguments.cases:
            share, options = CASES[name]
            events = max(round(share * arguments.events), 1)
            wall_s, cpu_s, peak_mb, _ = simulate(events, [*options.split(), "--workers", arguments.workers], out)
            store = EventStore.open(out)
            charge, pulses = map(sum, zip(*((c.total_charge.sum(), len(c.t)) for c in store.chunks()), strict=True))
            size = sum(shard.stat().st_size for shard in store.shards)
            print(
                f"| {name} | {events:,} | {events / wall_s:,.0f} | {1e3 * cpu_s / events:.2f} | {charge / wall_s:.2g} "
                f"| {pulses / events:,.0f} | {size / events / 1e3:.1f} | {peak_mb:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
