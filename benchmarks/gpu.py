"""Every GPU figure in one run: the tests that need a GPU, then the peer, sampling, and the rates from a store.

    pip install '.[gpu]' torch-fps pytest
    python benchmarks/gpu.py PEER_CHECKOUT

A part that fails does not stop the others, and the exit status says that one did.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path, help="felixyu7/neptune of July 2026")
    parser.add_argument("--peak_flops", default="989e12", help="the card's dense bf16 rate; the default is an H100's")
    parser.add_argument("--batch", default="512", help="events in a batch beside the peer; lower it on a small card")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU. The CPU figures come from peer.py, sampling.py and pipeline.py.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        tracks = Path(folder) / "tracks"
        peer = ["--device", "cuda", "--peak_flops", options.peak_flops, "--events", options.batch]
        pipeline = ["--batch_tokens", "6144", "32768", "65536"]
        tests = [
            HERE.parent / "tests" / name
            for name in ("ops", "training/test_training_gpu.py", "optics/test_gpu_engine.py")
        ]
        parts = {
            "Tests": ["-m", "pytest", "--quiet", *tests],
            "Beside the peer": [HERE / "peer.py", options.checkout, *peer],
            "Sampling and neighbours": [HERE / "sampling.py", "--device", "cuda"],
            "Simulating tracks": [
                "-m",
                "neptune",
                "simulate",
                "--kind",
                "track",
                "--events",
                "300000",
                "--out",
                tracks,
            ],
            "From a store": [HERE / "pipeline.py", tracks, *pipeline],
        }
        failed = []
        for title, arguments in parts.items():
            print(f"\n## {title}", flush=True)
            failed += [title] * bool(subprocess.call([sys.executable, *arguments]))
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}.")


if __name__ == "__main__":
    main()
