import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

from neptune.events import Events
from neptune.simulation import SimulationConfig, simulate


@pytest.fixture(scope="session")
def shine(tmp_path_factory):
    """Table-engine events of particles (event, kind, energy, start, direction, time)."""

    def simulated(particles, **options):
        event, kind, energy, start, direction, time = zip(*particles, strict=True)
        columns = {"event_id": event, "kind": kind, "energy": energy, "t": time}
        columns |= dict(zip(("x", "y", "z", "dir_x", "dir_y", "dir_z"), np.hstack([start, direction]).T, strict=True))
        path = tmp_path_factory.mktemp("particles") / "particles.csv"
        csv.write_csv(pa.table(columns), path)
        return Events.concatenate(list(simulate(SimulationConfig(particles=path, workers=1, **{"seed": 0} | options))))

    return simulated


@pytest.fixture(scope="session")
def showers(shine):
    """40 of 10 TeV in the deep ice, on a late clock."""
    rng = np.random.default_rng(0)
    return shine(
        (event, "cascade", 1e4, rng.uniform([-300, -300, -420], [300, 300, -220]), rng.normal(size=3), 3e7)
        for event in range(40)
    )
