"""Photons followed per CPU second by the photon engine, and by PPC on the same shower in the same ice.

Both count the photons left after wavelength acceptance, peak angular acceptance and oversizing. Start-up is left out.
PPC's folders hold its CPU build, `ppc`. Prometheus's copy is the faster in Mie ice but has no birefringence, so the
ftp ice needs the one from icecube/ppc, whose repository also has `rnd.txt`. Set NUMBA_NUM_THREADS=1 for one core.
"""

import argparse
import os
import re
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from validate_photons import read_rows, source_emitters, vector

from neptune.events.frames import ICECUBE_DEPTH_M
from neptune.optics.media import load_medium
from neptune.optics.photons import PhotonEngine

ICE_FILES = ("icemodel.*", "tilt.*", "as.dat", "wv.dat", "cfg.txt")


def prepare_ppc(ice: Path, geometry: list[dict[str, str]], multipliers: Path, folder: Path) -> None:
    """The ice as PPC wants it: with its geometry and random multipliers, and an oversize of 5."""
    for path in (path for pattern in ICE_FILES for path in ice.glob(pattern)):
        shutil.copyfile(path, folder / path.name)
    shutil.copyfile(multipliers, folder / "rnd.txt")
    settings = (folder / "cfg.txt").read_text(encoding="utf-8")
    (folder / "cfg.txt").write_text(re.sub(r"(?m)^\d+", "5", settings, count=1), encoding="utf-8")
    lines = [
        f"M{i} 0x{i:x} {row['x']} {row['y']} {float(row['z']) - ICECUBE_DEPTH_M} {row['string']} {row['dom']}\n"
        for i, row in enumerate(geometry)
    ]
    (folder / "geo-f2k").write_text("".join(lines), encoding="utf-8")


def run_ppc(program: Path, folder: Path, source: dict[str, str], showers: int) -> tuple[int, float]:
    """Photons and CPU seconds."""
    x, y, z = -vector(source, "dir_")
    angles = f"{np.degrees(np.arccos(z))} {np.degrees(np.arctan2(y, x)) % 360}"
    particle = f"TR 1 0 e- {source['x']} {source['y']} {source['z']} {angles} 0 {source['energy_gev']} 0\n"
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run(
        [program.resolve(), "0"],
        input=f"EM 1 1 1970 0 0 0\n{particle * showers}EE\nEND\n",
        env={**os.environ, "PPCTABLESDIR": str(folder), "BFRM": "2"},
        capture_output=True,
        text=True,
        check=True,
    )
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    return sum(map(int, re.findall(r"photons: (\d+)", result.stderr))), seconds


def ppc_rate(program: Path, folder: Path, source: dict[str, str], showers: int) -> float:
    photons, seconds = run_ppc(program, folder, source, showers)
    return photons / (seconds - run_ppc(program, folder, source, 0)[1])


def neptune_rate(engine: PhotonEngine, source: dict[str, str], showers: int, on_gpu: bool) -> float:
    clock = time.perf_counter if on_gpu else time.process_time
    emitters = source_emitters(source, showers * int(source["energy_gev"]))
    engine.propagate(source_emitters(source, 1), seed=0)
    start = clock()
    engine.propagate(emitters, seed=0)
    return engine.mean_photons(emitters).sum() / (clock() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path, help="the folder that validate_photons.py reads")
    parser.add_argument("--prometheus", type=Path, help="a checkout of Harvard-Neutrino/prometheus, with PPC built")
    parser.add_argument("--ppc", type=Path, help="a checkout of icecube/ppc, with gpu/ppc built for the CPU")
    parser.add_argument("--sources", nargs="+", default=["c1", "c4"], help="showers in sources.csv")
    parser.add_argument("--showers", type=int, nargs="+", default=[1, 4], help="numbers of 1 TeV showers")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    if args.prometheus and not args.ppc:
        parser.error("--prometheus needs --ppc, for rnd.txt")
    programs = {
        "spice_mie": args.prometheus and args.prometheus / "resources/PPC_executables/PPC/ppc",
        "spice_ftp-v3m": args.ppc and args.ppc / "gpu/ppc",
    }
    geometry = read_rows(args.reference / "geometry.csv")
    sources = [row for row in read_rows(args.reference / "sources.csv") if row["source"] in args.sources]

    print(f"{'ice':15}{'source':8}{'TeV':>4}{'neptune (1/s)':>15}{'PPC (1/s)':>12}{'ratio':>7}")
    for ice, program in programs.items():
        engine = PhotonEngine(load_medium(args.reference / ice), np.array([*map(vector, geometry)]), device=args.device)
        with tempfile.TemporaryDirectory() as folder:
            if program:
                prepare_ppc(args.reference / ice, geometry, args.ppc / "ice/spice_ftp-v3m/rnd.txt", Path(folder))
            for source, showers in ((source, showers) for source in sources for showers in args.showers):
                ours = neptune_rate(engine, source, showers, args.device == "cuda")
                theirs = ppc_rate(program, Path(folder), source, showers) if program else np.nan
                row = f"{ice:15}{source['source']:8}{showers:4}{ours:15,.0f}{theirs:12,.0f}{ours / theirs:7.2f}"
                print(row, flush=True)


if __name__ == "__main__":
    main()
