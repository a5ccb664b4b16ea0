"""What the formats' labels mean: fillers, vertices, dates, the truth of hits, and other groups' fits."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reader_samples import GEOMETRY, random_hits, renamed, table_writer_rows, u, write_geo, write_sqlite

from neptune import NeptuneError, read_events
from neptune.events.frames import angle_between

HITS = random_hits(ids=[2, 4, 9])
PULSES = renamed(HITS, "dom_", "dom_time")


def vectors(events, prefix=""):
    return np.column_stack([events.label(f"{prefix}dir_{axis}") for axis in "xyz"])


def km3net_file(name):
    pytest.importorskip("uproot")
    return pytest.importorskip("km3net_testdata").data_path(name)


def test_graphnets_fillers_and_stopping_points(tmp_path):
    truth = {"event_no": [2, 4, 9], "pid": [13, 14, 16], "interaction_type": [-1, 1, 1], "is_starting": [-1, 0, 1]}
    truth |= {f"position_{axis}": [-900.0, 5, 6] for axis in "xyz"} | {"dbang_decay_length": [-1, 350.0, 350]}
    more = {"event_no": [2, 4, 9], "classification_emuon_entry": [-1.0] * 3, "depth": [-1, 0.5, 7.25]}
    more |= {"sign": [-1, 1, 1], "cos_angle": [-1, 0.5, 0.25]}
    path = write_sqlite(tmp_path / "a.db", {"pulses": PULSES, "truth": truth, "more": more})
    labels = read_events(path).labels.to_pydict()
    assert (labels["vertex_z"], labels["position_z"]) == ([None, 5, 6], [-900, 5, 6])
    assert (labels["is_starting"], labels["is_double_cascade"]) == ([None, 0, 1], [False, False, True])
    assert (labels["classification_emuon_entry"], labels["depth"]) == ([None] * 3, [None, 0.5, 7.25])
    assert (labels["sign"][0], labels["cos_angle"][0]) == (-1, -1)


def test_graphnets_fits_date_and_truth_of_hits(tmp_path):
    is_signal = HITS["charge"] > 1
    pulses = PULSES | {"event_time": 59000.123456789 + HITS["event_id"], "truth_flag": is_signal.astype(int)}
    retro = {"event_no": [2, 4], "zenith_retro": [1, -1], "azimuth_retro": [2, -1], "energy_retro": [7, -1]}
    retro |= {f"position_{axis}_retro": [3, -1] for axis in "xyz"} | {"time_retro": [9, -1], "zenith_sigma": [1, 1]}
    truth = {"event_no": [2, 4, 9], "muon_zenith": [1] * 3, "muon_azimuth": [1] * 3}
    events = read_events(write_sqlite(tmp_path / "a.db", {"pulses": pulses, "retro": retro, "truth": truth}))
    labels = events.labels.to_pydict()
    np.testing.assert_allclose(vectors(events, "fit_retro_"), [-u(1, 2), [np.nan] * 3, [np.nan] * 3])
    assert [labels[f"fit_retro_{name}"][:2] for name in ("energy", "vertex_z", "vertex_t")] == [
        [7, None],
        [3, None],
        [9, None],
    ]
    assert labels["zenith_retro"] == [1, None, None] and not [name for name in labels if name.startswith("fit_muon")]
    assert labels["mjd"] == [59000.123456789 + event for event in (2, 4, 9)]
    np.testing.assert_array_equal(events.extras["is_signal"], events.charge > 1)
    assert "truth_flag" not in events.extras


def test_the_generic_extractor(tmp_path):
    primary = {"event_no": [2], "pdg_encoding": [14], "dir__zenith": [np.pi], "dir__azimuth": [0], "length": [500]}
    primary |= {"pos__x": [0], "pos__y": [0], "pos__z": [-400], "time": [0], "energy": [5]}
    path = write_sqlite(tmp_path / "a.db", {"Pulses": renamed(HITS, "position__", "time"), "MCPrimary": primary})
    events = read_events(path)
    assert (len(events.t), events.detector.family) == (len(HITS["t"]), "icecube")
    assert [events.label(name)[0] for name in ("vertex_z", "vertex_t")] == pytest.approx([100, 1667.82])


@pytest.mark.parametrize("utc", ["2023-02-13 01:16:47.7", "2023-02-13T02:16:47.7+01:00"])
def test_a_truth_tables_date_window_and_fit(utc):
    truth = {"event_id": [2], "UTC": [utc], "window_end": [5.0], "SplineMPE_zenith": [1.0], "SplineMPE_azimuth": [2.0]}
    events = read_events(HITS, truth=truth)
    assert events.label("mjd")[0] == pytest.approx(59988 + (3600 + 16 * 60 + 47.7) / 86400, abs=1e-9)
    np.testing.assert_allclose(vectors(events, "fit_splinempe_")[0], -u(1, 2))
    assert (events.label("window_end")[0], "dir_z" in events.labels.column_names) == (5, False)


def test_a_date_that_could_be_read_two_ways_gives_no_mjd(capsys):
    events = read_events(HITS, truth={"event_id": [2], "utc": ["01/02/2024"]})
    assert "mjd" not in events.labels.column_names and "utc gives no mjd" in capsys.readouterr().err


def test_icecubes_tables(tmp_path):
    h5py = pytest.importorskip("h5py")
    x, y, z = GEOMETRY.positions[:2].T
    particle = {"x": 0.0, "y": 0.0, "zenith": np.pi, "azimuth": 0.0, "energy": 9.0}
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["Pulses"] = table_writer_rows([7, 8], string=1, om=[1, 2], time=5.0, charge=1.0, x=x, y=y, z=z)
        file["More"] = table_writer_rows([8, 9], string=1, om=[1, 2], time=6.0, charge=2.0, x=x, y=y, z=z)
        file["PulsesTimeRange"] = table_writer_rows([7, 8], start=-100.0, stop=[900.0, 800.0])
        file["I3EventHeader"] = table_writer_rows([7, 8], time_start_mjd=[59000.5, 59001.5])
        file["PolyplopiaPrimary"] = table_writer_rows(
            [7, 8], **particle, z=-1.2e7, time=-4e7, length=[1.2e7, np.nan], pdg_encoding=[14, 2212], fit_status=-1
        )
        file["SplineMPE"] = table_writer_rows([7, 8], **particle, z=3.0, time=4.0, fit_status=[0, 30])
        file["MuonAtEntry"] = table_writer_rows([7, 8], **particle, fit_status=-1)
    with h5py.File(path):
        events = read_events(path, pulses="Pulses")
    labels = events.labels.to_pydict()
    assert labels["vertex_z"] == [pytest.approx(0, abs=1e-6), None]
    assert labels["vertex_t"][0] == pytest.approx(1.2e7 / 0.299792458 - 4e7)
    assert (labels["fit_splinempe_dir_z"], labels["fit_splinempe_vertex_z"]) == ([1, None], [3, None])
    assert not [name for name in labels if name.startswith(("fit_muon", "fit_poly"))]
    assert (labels["mjd"], labels["window_end"], events.z.tolist()) == (
        [59000.5, 59001.5],
        [900, 800],
        pytest.approx(z),
    )
    both = read_events(path, pulses="Pulses,More")
    assert (both.event_id.tolist(), both.total_charge.tolist()) == ([7, 8, 9], [1, 3, 2])


def prometheus_tau(path, decay_lit_at_ns, config=None):
    """A tau that flies 150 m upwards, with a sensor 20 m beside each end."""
    truth = {f"initial_state_{name}": 0.0 for name in ("zenith", "azimuth", "x", "y", "z")} | {"initial_state_type": 16}
    final = {"type": [15, 211], "parent": [0, 1], "z": [0, 150], "energy": [9, 5]}
    final |= dict.fromkeys(("x", "y", "zenith", "azimuth"), (0, 0))
    truth |= {f"final_state_{name}": list(map(float, values)) for name, values in final.items()}
    photons = {"sensor_pos_x": [20.0] * 4, "sensor_pos_y": [0.0] * 4, "sensor_pos_z": [0.0, 0, 150, 150]}
    photons["t"] = [95.0, 120, decay_lit_at_ns + 95, decay_lit_at_ns + 120]
    metadata = config and {"config_prometheus": json.dumps(config)}
    pq.write_table(pa.table({"mc_truth": [truth], "photons": [photons]}, metadata=metadata), path)
    return path


def test_prometheus_taus_whose_decay_is_lit_too_early(tmp_path):
    assert read_events(prometheus_tau(tmp_path / "new.parquet", 500)).label("is_double_cascade").tolist() == [1]
    with pytest.raises(NeptuneError, match=r"taus whose decay is lit at t = 0.*--times keep"):
        read_events(prometheus_tau(tmp_path / "old.parquet", 0))
    assert read_events(tmp_path / "old.parquet", times="keep").time.max() == 120


@pytest.mark.parametrize("gap", " _")
def test_prometheus_names_its_medium_in_either_spelling(tmp_path, gap):
    config = {"detector": {f"geo{gap}file": "mine.geo"}, f"photon{gap}propagator": {"name": "olympus"}}
    path = prometheus_tau(tmp_path / "a.parquet", 500, config)
    assert read_events(path).detector.medium == "water"
    with pytest.raises(NeptuneError, match=r"simulated in water.*--medium water"):
        read_events(path, geometry=write_geo(tmp_path / "a.geo"))


def test_km3nets_fit_window_and_truth_of_hits():
    events = read_events(
        km3net_file("offline/mcv6.0.gsg_muon_highE-CC_50-500GeV.km3sim.jterbr00008357.jorcarec.aanet.905.root")
    )
    error = np.degrees(angle_between(vectors(events), vectors(events, "fit_trks_")))
    assert np.median(error) == pytest.approx(6.1, abs=0.05)
    assert 1500 < np.median(events.label("window_end") - events.label("window_start")) < 2500
    assert [events.label(f"generation_{name}")[0] for name in ("events", "max_energy", "index")] == [50000, 500, 2]
    # No light of the particle comes before it could have, while the noise is spread over the window.
    event, is_signal = events.event_index, events.extras["is_signal"] == 1
    distance = np.linalg.norm([getattr(events, a) - events.label(f"vertex_{a}")[event] for a in "xyz"], axis=0)
    is_early = events.time - events.label("vertex_t")[event] < distance / 0.2998 - 20
    assert is_early[is_signal].mean() < 0.001 and is_early[~is_signal].mean() > 0.3
    assert is_signal[events.extras["triggered"] == 1].mean() > 0.95


def test_km3nets_older_generators(tmp_path):
    labels = read_events(km3net_file("offline/mcv5.1.genhen_anumuNC.sirene.jte.jchain.aashower.sample.root")).labels
    assert (labels["is_cc"].to_pylist(), labels["bjorken_y"][0].as_py()) == ([False] * 10, pytest.approx(0.740686))

    import uproot

    with uproot.open(path := km3net_file("offline/mcv5.0.DAT004340.propa.sirene.jte.jchain.aanet.4340.root")) as file:
        modules = np.unique(np.concatenate(file["E"]["hits.dom_id"].array(library="np")))
    lines = [[f"{m} 1 {n} 31", *(f"{31 * n + c} 0 0 {n} 0 0 1 0" for c in range(31))] for n, m in enumerate(modules)]
    (tmp_path / "a.detx").write_text("\n".join([f"14 {len(modules)}", *np.ravel(lines)]))
    assert read_events(path, geometry=tmp_path / "a.detx").labels["pid"].to_pylist() == [2212] * 3


def test_km3pipes_file_equals_its_calibrated_export(shared):
    pytest.importorskip("h5py")
    geometry = km3net_file("detx/KM3NeT_-00000001_20171212.detx")
    events = read_events(km3net_file("hdf5/mupage_ARCA.h5"), geometry=geometry)
    folder = shared / "data/km3net"
    export = read_events(folder / "arca_muon_hits.parquet", truth=folder / "arca_muon_truth.csv")
    assert (events.num_hits.tolist(), export.detector.medium) == (export.num_hits.tolist(), "water")
    np.testing.assert_allclose([events.t, events.z], [export.t, export.z], atol=0.01)
    np.testing.assert_allclose(vectors(events), vectors(export), atol=1e-5)
    np.testing.assert_allclose(vectors(events, "fit_trks_"), vectors(export, "fit_jgandalf_"), atol=1e-5)


def test_the_real_km3net_event(shared):
    pytest.importorskip("uproot")
    events = read_events(shared / "data/real/KM3-230213A_allhits.root")
    assert (events.label("mjd")[0] - 40587) * 86400 == pytest.approx(1676251007.728, abs=1e-3)
    np.testing.assert_allclose(vectors(events, "fit_trks_"), [(0.98647, 0.16356, -0.01110)], atol=1e-5)
    assert (events.detector.site.north_deg, set(events.detector.kind)) == (89.423, {"km3net"})
    np.testing.assert_allclose(events.detector.directions[events.sensor, 2], events.extras["pmt_dir_z"], atol=1e-3)
