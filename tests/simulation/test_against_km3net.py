"""The simulator against KM3NeT's own, on the smallest sample of benchmarks/compare_km3net.py."""

import runpy
from pathlib import Path

import pytest


def test_orca_agrees_within_a_quarter():
    for module in ("km3net_testdata", "uproot", "h5py", "matplotlib"):
        pytest.importorskip(module)
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/compare_km3net.py"))
    groups, share = benchmark["compare"](*benchmark["SAMPLES"]["ORCA, muon neutrinos"], 1, "tables")
    assert share > 0.75
    for name in (*benchmark["COUNTS"], benchmark["FACING"], benchmark["RESIDUAL"]):
        theirs, ours = benchmark["summary"](groups, name)
        assert ours == pytest.approx(theirs, rel=0.25), name
