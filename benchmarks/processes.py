"""Time a child process, and watch its memory (Linux)."""

import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    """Resident memory, with the pages of mapped files, which the kernel drops when it needs them."""
    private_mb: float
    """Without those pages, sampled every 20 ms."""


def measure(*arguments, cwd=None):
    """Run Python with these arguments."""
    with tempfile.TemporaryFile("w+") as log:
        start, seen_kb = time.perf_counter(), {"VmHWM": 0, "RssAnon": 0}
        child = subprocess.Popen([sys.executable, *map(str, arguments)], cwd=cwd, stdout=log, stderr=log)
        while not (result := os.wait4(child.pid, os.WNOHANG))[0]:
            for name, size in re.findall(r"(VmHWM|RssAnon):\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
                seen_kb[name] = max(seen_kb[name], int(size))
            time.sleep(0.02)
        _, child.returncode, usage = result
        if child.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(map(str, arguments))} failed:\n{log.read()}")
    # A child starts with its parent's peak, so the kernel's total says nothing unless it is higher.
    own_peak = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_kb = usage.ru_maxrss if own_peak else seen_kb["VmHWM"]
    return Usage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_kb / 1e3, seen_kb["RssAnon"] / 1e3)
