import json
import os
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from neptune.errors import NeptuneError
from neptune.events import EventStore, write_store
from neptune.events import store as store_module
from neptune.outputs import SIGNATURE, check_file, check_folder, claim, output_file, output_folder
from neptune.readers import convert
from toy import toy_events

HITS = "event_id,x,y,z,t\n1,0,0,0,0\n1,0,0,30,100\n1,0,9,60,200\n"
WRITER = """
import sys
from pathlib import Path
from neptune.outputs import output_folder
with output_folder(Path("out"), marker="done") as folder:
    (folder / "half").write_text("x")
    print(flush=True)
    sys.stdin.read()
"""


def contents(folder):
    return {str(path): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A store `a`, raw files, and links to them."""
    monkeypatch.chdir(tmp_path)
    write_store("a", [toy_events(20)], {})
    for folder in ("raw", "links"):
        (tmp_path / folder).mkdir()
    (tmp_path / "raw/hits.csv").write_text(HITS)
    (tmp_path / "truth.csv").write_text("event_id,energy\n1,5\n")
    (tmp_path / "options.csv").write_text("method: linefit\n")
    (tmp_path / "links/hits.csv").symlink_to("../raw/hits.csv")
    (tmp_path / "links/a").symlink_to("../a")
    (tmp_path / "hard.csv").hardlink_to("raw/hits.csv")
    return tmp_path


@pytest.mark.parametrize(
    "line",
    [
        "convert a --split test --out a",
        "convert a --out links/a",
        "convert links --out a",
        "convert links --out a/deeper/new",
        "convert a --out .",
        "convert raw --out raw/store",
        "convert raw/* --out raw/store",
        "noise links/../a --rate_hz 1 --out a/",
        "shift raw --muons a --out a",
        "fit a --method linefit --out a/part-00000.parquet",
        "fit raw/hits.csv --method linefit --out hard.csv",
        "fit raw/hits.csv --method linefit --out links/hits.csv",
        "fit links --method linefit --out raw/hits.csv",
        "fit r?w/*.csv --method linefit --out raw/hits.csv",
        "fit raw --truth truth.csv --method linefit --out truth.csv",
        "fit raw --config options.csv --out options.csv",
        "predict a raw --out a/model.parquet",
        "simulate --kind track --events 1 --geometry raw/hits.csv --out raw",
    ],
)
def test_an_output_stays_apart_from_every_input(here, refusal, line):
    before = contents(here)
    for flag in ([], ["--overwrite"]):
        message = refusal(*line.split(), *flag)
        assert "inputs are never changed" in message and "--overwrite" not in message
    assert contents(here) == before


def test_python_callers_are_guarded_too(here):
    with pytest.raises(NeptuneError, match="is the input"):
        convert("a", here / "a", overwrite=True)


def test_an_output_may_share_its_name_with_a_choice(here, cli):
    for _ in range(2):
        cli("convert", "a", "--select", "train", "--out", "train", "--overwrite")
    assert len(EventStore.open("train")) > 10


def test_other_peoples_files_are_never_replaced(here, refusal):
    pq.write_table(pa.table({"event_id": [1], "energy": [2.0]}), "theirs.parquet")
    (here / "llm").mkdir()
    (here / "llm/model.safetensors").write_bytes(b"weights")
    (here / "llm/config.json").write_text('{"model_type": "bert"}')
    before = contents(here)
    for out in ("theirs.parquet", "truth.csv", "a/part-00000.parquet"):
        assert "not be replaced" in refusal("fit", "raw", "--method", "linefit", "--out", out, "--overwrite")
    with pytest.raises(NeptuneError, match="other files"):
        check_folder(here / "llm", True, "model.safetensors")
    assert contents(here) == before


def test_overwriting_a_store_removes_its_own_shards_only(here, monkeypatch):
    shutil.copy("truth.csv", "a/part-list.csv")
    with monkeypatch.context() as small:
        small.setattr(store_module, "ROW_GROUP_HITS", 100)
        small.setattr(store_module, "SHARD_HITS", 100)
        shutil.copy("truth.csv", "a/part-00001.parquet")
        before = contents(here)
        with pytest.raises(NeptuneError, match="did not write it"):
            write_store("a", [toy_events(20)], {}, overwrite=True)
        assert contents(here) == before
        (here / "a/part-00001.parquet").rename("a/part-00099.parquet")
        assert len(write_store("a", [toy_events(20)], {}, overwrite=True).shards) > 2
    write_store("a", [toy_events(2)], {}, overwrite=True)
    names = sorted(path.name for path in (here / "a").iterdir())
    assert names == ["_store.json", "part-00000.parquet", "part-00099.parquet", "part-list.csv"]


def test_overwriting_keeps_the_users_files_in_subfolders(tmp_path):
    for run in ("first", "second"):
        with output_folder(tmp_path / "out", True, marker="done") as folder:
            (folder / "last").mkdir()
            (folder / "last/weights").write_text(run)
            (folder / "done").write_text(SIGNATURE)
        (tmp_path / "out/last" / run).touch()
    assert sorted(path.name for path in (tmp_path / "out/last").iterdir()) == ["first", "second", "weights"]
    assert (tmp_path / "out/last/weights").read_text() == "second"


def test_a_second_writer_is_refused_and_a_killed_one_leaves_nothing_for_long(here, cli, refusal):
    before = set(here.iterdir())
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER], env=environment, **pipes) as writer:
        writer.stdout.readline()
        assert "Another command is writing" in refusal("convert", "a", "--out", "links/../out")
        writer.kill()
    assert list(here.glob(".out.*.partial"))
    cli("convert", "a", "--out", "out")
    assert set(here.iterdir()) == before | {here / "out"}


def test_a_failed_claim_leaves_no_folders(tmp_path):
    with pytest.raises(RuntimeError), claim(tmp_path / "new/deep/out"), output_file(tmp_path / "new/deep/out"):
        raise RuntimeError
    assert not list(tmp_path.iterdir())


def test_a_smaller_set_of_stores_replaces_a_larger_one(tmp_path):
    for names in (["a", "b"], ["a"]):
        with output_folder(tmp_path / "set", True, marker="_stores.json") as folder:
            for name in names:
                write_store(folder / name, [toy_events(len(names))], {})
            (folder / "_stores.json").write_text(json.dumps({"note": SIGNATURE, "stores": names}))
        write_store(tmp_path / "set" / f"mine{len(names)}", [toy_events(1)], {})
    assert sorted(path.name for path in (tmp_path / "set").iterdir()) == ["_stores.json", "a", "mine1", "mine2"]
    assert len(EventStore.open(tmp_path / "set/a")) == 1


def test_a_disk_of_its_own_is_written_from_within(tmp_path, monkeypatch):
    (disk := tmp_path / "disk").mkdir()
    monkeypatch.setattr(type(disk), "is_mount", lambda path: path == disk)

    def chunks():
        assert list(tmp_path.iterdir()) == [disk]
        yield toy_events(2)

    for overwrite in (False, True):
        write_store(disk, chunks(), {}, overwrite=overwrite)
    assert sorted(path.name for path in disk.iterdir()) == ["_store.json", "part-00000.parquet"]


@pytest.mark.parametrize("ending", ["png", "pdf", "svg"])
def test_a_released_sky_scan_is_told_from_the_users_figure(tmp_path, ending):
    from matplotlib.figure import Figure

    for size, message in {(11, 3.9): "Pass --overwrite", (6, 4): "did not write it"}.items():
        Figure(figsize=size).savefig(path := tmp_path / f"sky.{ending}", dpi=100)
        with pytest.raises(NeptuneError, match=message):
            check_file(path, False)
