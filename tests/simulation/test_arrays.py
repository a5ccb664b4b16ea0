"""The built-in arrays and their modules, against published figures and KM3NeT's own geometry file."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree

from neptune.events.arrays import MODULE_LAYOUTS, builtin_detector


@pytest.mark.parametrize(
    ("name", "modules", "string_gap_m", "depths_m"),
    [
        ("icecube", {"dom": 4800, "dom-hqe": 360}, 125, (1450, 2450)),
        ("upgrade", {"dom": 4800, "dom-hqe": 360, "mdom": 402, "degg": 278}, 125, (1450, 2450)),
        ("gen2", {"dom": 4800, "dom-hqe": 360, "gen2": 9600}, 240, (1350, 2700)),
        ("arca", {"km3net": 2070}, 90, (2808, 3420)),
        ("orca", {"km3net": 2070}, 20, (2254, 2407)),
    ],
)
def test_built_in_arrays_have_the_published_sizes(name, modules, string_gap_m, depths_m):
    detector = builtin_detector(name)
    kinds, counts = np.unique(detector.kind[detector.pmt == 0], return_counts=True)
    assert dict(zip(kinds, counts, strict=True)) == pytest.approx(modules, rel=0.02)
    depth = detector.depth_m - (detector.positions[:, 2] - detector.origin[2])
    assert (depth.min(), depth.max()) == pytest.approx(depths_m, abs=8)
    strings = np.unique(detector.module_positions[:, :2].round(1), axis=0)
    gaps = KDTree(strings).query(strings, 2)[0][:, 1]
    assert np.quantile(gaps, 0.75) == pytest.approx(string_gap_m, rel=0.12)
    np.testing.assert_allclose(np.linalg.norm(detector.directions, axis=1), 1)


def test_the_km3net_module_has_the_channels_of_km3nets_own_file():
    testdata = pytest.importorskip("km3net_testdata")
    with Path(testdata.data_path("detx/KM3NeT_-00000001_20171212.detx")).open() as lines:
        rows = [row for line in lines if len(row := line.split()) >= 8 and row[0].isdigit()][:31]
    theirs = np.array(rows)[:, 4:7].astype(float)
    np.testing.assert_allclose(MODULE_LAYOUTS["km3net"].directions, theirs, atol=0.01)
