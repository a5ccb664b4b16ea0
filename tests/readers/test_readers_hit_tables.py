"""Plain hit tables: clean, untidy, wrong and in memory."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reader_samples import (
    GEOMETRY,
    assert_holds,
    assert_same_hits,
    directions,
    random_hits,
    shuffled,
    u,
    write_geo,
    write_parquet,
)

from neptune import NeptuneError, read_events
from neptune.events import EventStore
from neptune.events.frames import ICECUBE_DEPTH_M
from neptune.readers import grouping, tables

HITS = random_hits()


def as_csv(columns):
    rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
    return "\n".join([",".join(columns), *(",".join(map(str, row)) for row in rows)]) + "\n"


def read_text(tmp_path, text, **options):
    (tmp_path / "hits.csv").write_bytes(text.encode())
    return read_events(tmp_path / "hits.csv", **options)


UNTIDY = {
    "clean": lambda text: text,
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "spaces": lambda text: text.replace(",", " "),
    "upper case": str.upper,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,,,,\n  \n", 3),
    "title": lambda text: "Hits of run 5: event_id, x, y, z, t, charge and more, as exported\n\n" + text,
    "padded title": lambda text: "Run 5,,,,,\n" + text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "padded cells": lambda text: text.replace(",", " , "),
    "quoted cells": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "numpy's header": lambda text: "# " + text,
    "trailing delimiter": lambda text: text.replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", UNTIDY)
def test_untidy_tables_give_the_same_events(tmp_path, form):
    events = read_text(tmp_path, UNTIDY[form](as_csv(HITS)))
    assert_holds(events, HITS)
    assert not events.extras


def test_compressed_csv(tmp_path):
    (tmp_path / "hits.csv.gz").write_bytes(gzip.compress(as_csv(HITS).encode()))
    assert_holds(read_events(tmp_path / "hits.csv.gz"), HITS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n\n", "is empty"),
        ("Dear diary,\nnothing today.\n", "no format that neptune knows"),
        ("\0\1\2 not text", "no format that neptune knows"),
        ("event_id,x,y,z\n1,0,0,0\n", r"no hit column t \(found: event_id, x, y, z\).*--columns t=NAME"),
        ("1,0,0,0,5\n1,0,0,0,6\n", "no format that neptune knows.*header row"),
        ("event_id  x y z t\n1  0 0 0 5\n", "aligns its columns with spaces"),
        ("x,y,z,t\n0,0,0,1\n", "no column event_id"),
        ("event_id,x,y,z,t\n1,0,0,0,5\n1,0,0", "cut off"),
        ("event_id,x,y,z,t\n1,0,0,0,5\n7,0,0,0,nan\n", "event 7 has a hit whose time is missing, NaN or infinite"),
        ("event_id,x,y,z,t\n1,inf,0,0,5\n", "whose x is missing"),
        ("event_id,x,y,z,t\n1,0,,0,5\n", "whose y is missing"),
        ("event_id,x,y,z,t\n1,0,0,0,5\n,0,0,0,5\n", "'event_id' holds an empty cell"),
        ("event_id,x,y,z,t\n1,0,0,0,5\nTotal,0,0,0,5\n", "event id 'Total' among numbers"),
        ("event_id,x,y,z,t\n1.5,0,0,0,5\n", "'event_id' holds 1.5"),
        ("event_id,x,y,z,t\n1,0,0,0,4\n1,0,0,0,5 ns\n", "'t' holds '5 ns'"),
        ('event_id,x,y,z,t\n1,0,0,0,"10,574"\n', "'10,574'.*thousands"),
        ("event_id;x;y;z;t\n1;46,29;0;0;10.574\n", "one decimal mark"),
        ("event_id;x;y;z;t\n1;46,29;0;0;10.574,5\n", "'10.574,5'"),
        ("event_id,x,y,z,t,t\n1,0,0,0,5,6\n", "several columns named 't'"),
        ("event_id,x,y,z,t,charge\n1,0,0,0,5,-1\n", "negative charge"),
        ("event_id,x,y,z,t,zenith,azimuth\n1,0,0,0,5,120,30\n", "radians"),
        ("event_id,string,om,t\n1,1,1,5\n", "does not give their positions.*--geometry"),
    ],
)
def test_wrong_tables_get_a_message_and_leave_nothing(tmp_path, refusal, text, message):
    (path := tmp_path / "hits.csv").write_text(text)
    with pytest.raises(NeptuneError, match=message):
        read_events(path)
    assert str(path) in refusal("convert", path, "--out", tmp_path / "store")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("seed", range(4))
def test_row_order_and_batch_size_do_not_matter(tmp_path, monkeypatch, seed):
    hits = random_hits(40, seed)
    hits = {name: np.concatenate([values, values[:50]]) for name, values in hits.items()}  # Ties in all but `tot`.
    hits["tot"] = np.where(np.arange(len(hits["t"])) % 7 == 0, np.nan, np.arange(len(hits["t"])))
    hits = {name: values[np.argsort(hits["event_id"], kind="stable")] for name, values in hits.items()}
    whole = read_events(write_parquet(tmp_path / "a.parquet", hits))
    monkeypatch.setattr(grouping, "BATCH_HITS", 100)
    monkeypatch.setattr(tables, "BATCH_ROWS", 37)
    in_pieces = read_events(tmp_path / "a.parquet")
    assert_holds(in_pieces, hits)
    assert_same_hits(in_pieces, whole, sensors=False)
    assert_same_hits(read_events(write_parquet(tmp_path / "b.parquet", shuffled(hits, seed))), in_pieces)


def test_large_ids_and_late_clocks_stay_exact(tmp_path):
    events = read_text(tmp_path, f"event_id,x,y,z,t\n{2**62 + 1},0,0,0,1000000000007.5\n{2**62 + 1},0,0,0,1e12\n")
    assert (events.event_id.tolist(), events.t.tolist(), events.charge.tolist()) == ([2**62 + 1], [0, 7.5], [1, 1])


def test_unsigned_ids_beyond_int64_and_columns_of_lists(tmp_path):
    hits = {"event_id": np.array([2**63 + 5], np.uint64), "waveform": [[1, 2]]} | {name: [0.0] for name in "xyzt"}
    events = read_events(write_parquet(tmp_path / "hits.parquet", hits))
    assert events.labels["source_event_id"].to_pylist() == [str(2**63 + 5)]


def test_a_header_alone_is_no_events(tmp_path):
    assert len(read_text(tmp_path, "event_id,x,y,z,t\n")) == 0


def test_text_ids_are_kept_and_join_the_truth(tmp_path):
    text = "event_id,x,y,z,t\nrun1/b,0,0,0,5\nrun1/a,0,0,0,1\nrun1/b,0,0,1,6\n"
    events = read_text(tmp_path, text, truth={"event_id": ["run1/b", "run1/a"], "energy": [2.0, 1.0]})
    assert events.labels["source_event_id"].to_pylist() == ["run1/a", "run1/b"]
    assert (events.num_hits.tolist(), events.label("energy").tolist()) == ([1, 2], [1, 2])


def test_column_mapping_and_truth_table(tmp_path, cli):
    names = {"event_id": "Evt", "t": "time_ns", "charge": "Q_pe"}
    write_parquet(tmp_path / "hits.parquet", {names.get(name, name): values for name, values in HITS.items()})
    odd = '<b>it\'s "odd"</b>'
    (tmp_path / "truth.csv").write_text(
        'Evt;E_nu;Zenith;Azimuth;Weight;x;"<b>it\'s ""odd""</b>"\n8;20;1;2;0,5;3;<i>\n5;10;;;0,25;4;a\n6;30;0;0;1;5;b\n'
    )
    columns = "event_id=Evt, t=time_ns, charge=q_pe, energy=E_nu"
    options = "--truth", tmp_path / "truth.csv", "--columns", columns
    cli("convert", tmp_path / "hits.parquet", *options, "--out", tmp_path / "store")
    events = EventStore.open(tmp_path / "store").read()
    assert_holds(events, HITS)
    assert (events.event_id[:4].tolist(), events.num_hits[1]) == ([5, 6, 8, 11], 0)
    labels = events.labels.slice(0, 4).to_pydict()
    assert (labels["energy"], labels["weight"]) == ([10, 30, 20, None], [0.25, 1, 0.5, None])
    assert (labels[odd], labels["file_x"], labels["dir_x"][0]) == (["a", "b", "<i>", None], [4, 5, 3, None], None)
    np.testing.assert_allclose(directions(events)[2], -u(1, 2))


@pytest.mark.parametrize(
    ("angles", "expected"), [("auto", -u(1, 2)), ("travel", u(1, 2)), ("flipped", u(1, 2 - np.pi))]
)
def test_angle_conventions(angles, expected):
    events = read_events(HITS, truth={"event_id": [5], "zenith": [1.0], "azimuth": [2.0]}, angles=angles)
    np.testing.assert_allclose(directions(events)[0], expected)
    np.testing.assert_allclose(-u(events.label("zenith"), events.label("azimuth"))[0], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": {"event_id": [5, 5], "energy": [1, 2]}}, "several rows for event 5"),
        ({"truth": {"event_id": [1], "energy": [1]}}, "none of the event ids"),
        ({"truth": "absent.csv"}, "absent.csv is not a file"),
        ({"columns": "t=tau"}, "no hit column tau"),
        ({"columns": "energy=E"}, "no label 'E'"),
        ({"columns": "t"}, "ours=yours"),
        ({"geometry": "absent.geo"}, "absent.geo does not exist"),
        ({"shard": "2/2"}, "I/N"),
        ({"angles": "up"}, "origin"),
        ({"geometrie": "a.geo"}, "no option 'geometrie'"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(NeptuneError, match=message):
        read_events(HITS, **options)


def test_labels_repeated_on_each_hit():
    hits = HITS | {"energy": HITS["event_id"] + 1e-9, "run": HITS["event_id"] + 10**9, "weight": HITS["t"]}
    events = read_events(hits, columns={"run": "run"})
    np.testing.assert_array_equal(events.label("energy"), events.event_id + 1e-9)
    np.testing.assert_array_equal(events.label("run"), events.event_id + 10**9)
    assert list(events.extras) == ["hit_weight"]


def test_tables_in_memory():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(HITS)
    array = np.column_stack(list(HITS.values()))
    swapped = {name: values.astype(values.dtype.newbyteorder()) for name, values in HITS.items()}
    for data in (swapped, pa.table(HITS), frame, frame.set_index("event_id"), frame.to_records(index=False), array):
        events = read_events(data)
        assert_holds(events, HITS)
        assert not events.extras
    truth = pandas.DataFrame({"energy": np.arange(6.0)}).rename_axis("event_id")
    assert read_events(frame, truth=truth, select=[5]).label("energy").tolist() == [5]
    with pytest.raises(NeptuneError, match="shape"):
        read_events(array[:, :4])


@pytest.mark.parametrize("hits_z", [0, -ICECUBE_DEPTH_M])
@pytest.mark.parametrize("geometry_z", [None, 0, -ICECUBE_DEPTH_M])
def test_both_icecube_frames_give_the_same_relative_positions(tmp_path, hits_z, geometry_z):
    geometry = (
        None if geometry_z is None else write_geo(tmp_path / "a.geo", GEOMETRY.positions + np.array([0, 0, geometry_z]))
    )
    hits = HITS | {"z": HITS["z"] + hits_z}
    events = read_events(hits, geometry=geometry)
    assert_holds(events, hits)
    assert (events.detector.family, events.detector.complete) == ("icecube", geometry is not None)
    np.testing.assert_allclose(events.z - events.detector.origin[2], read_events(HITS).z, atol=1e-3)


def test_sensors_given_by_their_numbers(tmp_path):
    (geometry := tmp_path / "sensors.csv").write_text(
        "Sensor_ID;String;OM;X;Y;Z\n7;1;1;0;0;0,5\n3;1;2;0;0;9\n4;2;1;50;0;1\n"
    )
    for numbers in ({"sensor_id": [4, 7]}, {"string": [2, 1], "om": [1, 1]}, {"string": [2, 1], "sensor_id": [4, 7]}):
        events = read_events({"event_id": [1, 1], "t": [0, 1], **numbers}, geometry=geometry)
        assert (events.x.tolist(), events.z.tolist()) == ([50, 0], [1, 0.5])


def test_a_sensor_absent_from_the_geometry_is_named(tmp_path):
    geometry = write_geo(tmp_path / "part.geo", keep=slice(60, None))
    with pytest.raises(NeptuneError, match=r"string 1, module 7, which is not in the geometry part.geo.*--geometry"):
        read_events({"event_id": [1], "t": [0], "string": [1], "om": [7]}, geometry=geometry)
    with pytest.raises(NeptuneError, match=r"at \(1.00, 2.00, 3.00\), which is not in the geometry"):
        read_events({"event_id": [1], "t": [0], "x": [1], "y": [2], "z": [3]}, geometry=geometry)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.geo", "### Modules ###\n0 0 0 1 1\n0 0 5", "line 3"),
        ("a.geo", "### Modules ###\n", "no sensors"),
        ("a.geo", "### Modules ###\n0 0 0 1 1\n0 0 5 1 1", "more than once"),
        ("a.detx", "44 v2\n0 1\nUTM\n1\n808 1 1 31\n1 0 0 0 0 0 1 5\n", "cut off"),
        ("a.csv", "x,y\n0,0\n", "no column z"),
    ],
)
def test_wrong_geometries(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(NeptuneError, match=message):
        read_events(HITS, geometry=tmp_path / name)


def test_an_event_at_the_hit_limit_is_refused_from_its_ids_alone(tmp_path):
    # Its times are text, so any other path would end in another message.
    piece = pa.table({"event_id": np.full(10**6, 7, np.int8)} | dict.fromkeys("xyzt", pa.nulls(10**6, pa.string())))
    with pq.ParquetWriter(tmp_path / "huge.parquet", piece.schema) as writer:
        for _ in range(50):
            writer.write_table(piece)
    with pytest.raises(NeptuneError, match=r"event 7 has 50,000,000 hits.*limit is 50,000,000"):
        read_events(tmp_path / "huge.parquet")
