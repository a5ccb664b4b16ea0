from dataclasses import replace

import numpy as np
import pytest

from neptune.optics import tabulate
from neptune.optics.emitters import Emitters, Showers
from neptune.optics.media import load_medium
from neptune.optics.medium import Anisotropy
from neptune.optics.photons import PhotonEngine
from neptune.optics.splines import TIME_KNOTS
from neptune.optics.tables import load_tables
from neptune.optics.tilt import NO_TILT
from neptune.optics.yields import delay_quantile, fill_delays, mean_yield

FLOW = 0.6


def test_corrected_tables_follow_the_photon_engine_around_the_compass(tmp_path, monkeypatch):
    ice = load_medium("ice")
    kicks = np.array([0.08, 5e5, 2.2, 0.003, 0.08, 1.5e6, 2.4, 0.0025, 0.001, 0.25, 2.4, 1.7])
    medium = replace(
        ice,
        scattering=ice.scattering[:, 60:61],
        absorption=2 * ice.absorption[:, 60:61],
        tilt=NO_TILT,
        anisotropy=Anisotropy(FLOW, np.exp([0.6, -0.3, -0.3]), kicks, np.array([8.0])),
    )
    monkeypatch.setattr(tabulate, "load_medium", lambda *_: medium)
    tabulate.tabulate("made up", tmp_path / "tables", tabulate.TabulationConfig(steps=3_000_000))
    tables = load_tables(tmp_path / "tables")

    direction, knots = np.array([0.0, 0.6, -0.8]), np.empty(TIME_KNOTS)
    turn, rise = (grid.ravel() for grid in np.meshgrid(np.radians(np.arange(0, 360, 6)), np.linspace(-30, 30, 9)))
    modules = np.column_stack([70 * np.cos(turn + FLOW), 70 * np.sin(turn + FLOW), rise])
    shower = Showers(*(np.array([value]) for value in (np.zeros(3), direction, 0.0, 8000.0, 1.0, 0.0)))
    hits = PhotonEngine(medium, modules, oversize=16).propagate(Emitters(shower), seed=0)

    def misfits(table, sector):
        yields = np.array([8000 * mean_yield(table, 0.0, *module, *direction) for module in modules[sector]])
        medians = [fill_delays(table, 0.0, *m, *direction, knots) + delay_quantile(knots, 0.5) for m in modules[sector]]
        seen = sector[hits.module]
        early = hits.time[seen] < np.array(medians)[np.cumsum(sector)[hits.module[seen]] - 1]
        return yields.sum() / seen.sum() - 1, early.mean() - 0.5

    plain = tables.with_corrections(birefringence=False, tilt=True)
    sectors = np.abs(np.cos(turn)) > 0.9, np.abs(np.sin(turn)) > 0.9
    corrected, uncorrected = (np.array([misfits(t.shower, sector) for sector in sectors]) for t in (tables, plain))
    assert corrected[:, 0] == pytest.approx(0, abs=0.06)
    assert corrected[:, 1] == pytest.approx(0, abs=0.05)
    assert uncorrected[0, 0] < -0.25 and uncorrected[1, 0] > 0.1
    assert abs(corrected[1, 1]) < 0.025 < abs(uncorrected[1, 1])
