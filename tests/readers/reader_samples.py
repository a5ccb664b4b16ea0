"""Small files with known contents, and a comparison of events."""

import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from neptune.events.detector import builtin_icecube

GEOMETRY = builtin_icecube()


def random_hits(events=12, seed=0, ids=None):
    """A plain hit table on the built-in IceCube, with ties in time."""
    rng = np.random.default_rng(seed)
    ids = 3 * np.arange(events) + 5 if ids is None else np.asarray(ids)
    event_id = np.repeat(ids, rng.integers(1, 30, len(ids)))
    x, y, z = GEOMETRY.positions[rng.integers(len(GEOMETRY), size=len(event_id))].T
    t, charge = 1e4 + rng.integers(0, 40, len(x)) / 4, rng.integers(1, 20, len(x)) / 8
    return {"event_id": event_id, "x": x.copy(), "y": y.copy(), "z": z.copy(), "t": t, "charge": charge}


def shuffled(columns, seed=1):
    order = np.random.default_rng(seed).permutation(len(next(iter(columns.values()))))
    return {name: np.asarray(values)[order] for name, values in columns.items()}


def write_parquet(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def write_sqlite(path, tables):
    def quoted(name):
        return '"' + name.replace('"', '""') + '"'

    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        for name, columns in tables.items():
            database.execute(f"CREATE TABLE {quoted(name)} ({', '.join(map(quoted, columns))})")
            rows = zip(*(v.tolist() if isinstance(v, np.ndarray) else v for v in columns.values()), strict=True)
            database.executemany(f"INSERT INTO {quoted(name)} VALUES ({', '.join('?' * len(columns))})", rows)
    return path


def renamed(hits, prefix, time):
    """A plain table under GraphNeT's names."""
    names = {"event_id": "event_no", "t": time} | {axis: prefix + axis for axis in "xyz"}
    return {names.get(name, name): values for name, values in hits.items()}


def write_geo(path, positions=GEOMETRY.positions, medium="ice", keep=slice(None)):
    rows = list(zip(*positions.T, GEOMETRY.string, GEOMETRY.module, strict=True))[keep]
    lines = ["\t".join(map(str, row)) for row in rows]
    path.write_text("\n".join(["### Metadata ###", f"Medium:\t{medium}", "### Modules ###", *lines]))
    return path


def directions(events):
    return np.column_stack([events.label(f"dir_{axis}") for axis in "xyz"])


def u(zenith, azimuth):
    return np.stack([np.sin(zenith) * np.cos(azimuth), np.sin(zenith) * np.sin(azimuth), np.cos(zenith)], axis=-1)


def assert_same_hits(a, b, sensors=True):
    for name in ("event_id", "offsets", "time_offset", "x", "y", "z", "t", "charge", *["sensor"] * sensors):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name), err_msg=name)
    assert a.extras.keys() == b.extras.keys()
    for name in a.extras:
        np.testing.assert_array_equal(a.extras[name], b.extras[name], err_msg=name)


def assert_holds(events, hits):
    """The events are those of a plain table, by a sort that shares no code with ours."""
    columns = [hits[name] for name in ("event_id", "t")] + [
        np.float32(hits[name]) for name in ("x", "y", "z", "charge")
    ]
    found = (np.repeat(events.event_id, events.num_hits), events.time, events.x, events.y, events.z, events.charge)
    assert list(zip(*found, strict=True)) == sorted(zip(*columns, strict=True))
    np.testing.assert_allclose(events.detector.positions[events.sensor], np.column_stack(found[2:5]), atol=1e-3)


def lit_tracks(detector=GEOMETRY, events=40, seed=0, scatter_ns=60.0, modules=25):
    """Hits along straight tracks, three on each of the nearest modules, and the tracks' (B, 3) directions."""
    rng = np.random.default_rng(seed)
    direction = rng.normal(size=(events, 3))
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    parts = []
    for event, way in enumerate(direction):
        step = detector.positions - detector.origin - rng.normal(0, 30, 3)
        along = step @ way
        across = np.linalg.norm(step - along[:, None] * way, axis=1)
        rows = np.repeat(np.argsort(across)[:modules], 3)
        t = 1e4 + (along[rows] + 0.9 * across[rows]) / 0.2998 + rng.exponential(scatter_ns, len(rows))
        parts.append(np.column_stack([np.full(len(rows), event), detector.positions[rows], t]))
    event_id, x, y, z, t = np.concatenate(parts).T.copy()
    return {"event_id": event_id.astype(np.int64), "x": x, "y": y, "z": z, "t": t}, direction


def table_writer_rows(event, exists=1, **columns):
    """A table of IceCube's table writer."""
    header = {"Run": 1, "Event": event, "SubEvent": 0, "SubEventStream": 6, "exists": exists}
    return np.rec.fromarrays(
        np.broadcast_arrays(*map(np.atleast_1d, (header | columns).values())), names=[*header, *columns]
    )
