import re
import shlex
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from neptune.cli import COMMANDS
from neptune.cli.parsing import parse_options
from neptune.errors import NeptuneError
from neptune.events import write_store
from neptune.extras import require
from neptune.models.checkpoint import load_model, save_model
from neptune.readers import open_data
from toy import toy_events
from untrained import untrained

ROOT = Path(__file__).parents[2]


def parse(command, *arguments):
    return parse_options(command, "", import_module(f"neptune.cli.{command}"), [str(word) for word in arguments])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    events = toy_events(30)
    write_store(folder / "store", [events], {})
    hits = {"event_id": events.event_index, "x": events.x, "y": events.y, "z": events.z, "t": events.t}
    pq.write_table(pa.table(hits), folder / "hits.parquet")
    pq.write_table(pa.table(hits).drop_columns("t"), folder / "timeless.parquet")
    pq.write_table(pa.table(hits | {"t": np.where(events.event_index == 4, np.inf, events.t)}), folder / "inf.parquet")
    (folder / "cut.parquet").write_bytes((folder / "hits.parquet").read_bytes()[:-30])
    save_model(untrained(), folder / "model")
    save_model(untrained(task=None), folder / "encoder")
    return folder


def test_help_imports_nothing_heavy():
    code = "import sys; from neptune.cli import main; main(['--help']); assert 'numpy' not in sys.modules"
    listing = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert all(command in listing for command in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_prints_its_config(command, cli, capsys):
    for flag in ("--help", "--print_config"):
        with pytest.raises(SystemExit) as stop:
            cli(command, flag)
        assert stop.value.code == 0
        printed = capsys.readouterr().out
    assert "out" in yaml.safe_load(printed)


def test_flags_beat_the_config_wherever_they_stand(tmp_path):
    (tmp_path / "recipe.yaml").write_text("data: store\nrate_hz: 5\nseed: 3\nout: noisy\n")
    options = parse("noise", "--rate_hz", "7e2", "--overwrite", "--config", tmp_path / "recipe.yaml")
    assert (options.data, options.rate_hz, options.seed, options.overwrite) == ("store", 700, 3, True)
    assert parse("noise", "--config", tmp_path / "recipe.yaml", "1.50").data == "1.50"


def test_data_may_be_one_word_or_several(tmp_path):
    (tmp_path / "recipe.yaml").write_text("data: store\nout: encoder\n")
    assert parse("pretrain", "--config", tmp_path / "recipe.yaml").data == ["store"]
    options = parse("pretrain", "--data", "a b", "2", "--data_weights", 3, 1, "--config", tmp_path / "recipe.yaml")
    assert (options.data, options.data_weights) == (["a b", "2"], [3, 1])


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("[pfs]*/*.yaml")), ids=lambda path: path.name)
def test_recipes_are_valid(recipe):
    command = recipe.name.split("_")[0] if recipe.parent.name == "simulate_noise" else recipe.parent.name
    needed = [] if command in ("simulate", "study") else ["--data", "store"]
    settings = yaml.safe_load(recipe.read_text())
    needed += ["--task", "direction"] * (command == "finetune" and "task" not in settings)
    options = parse(command, "--config", recipe, "--out", "out", *needed)
    assert all(hasattr(options, name) for name in settings)


def test_the_readmes_commands_parse():
    lines = re.findall(r"^neptune (.* --.*)$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert len(lines) > 4
    for line in lines:
        assert parse(*shlex.split(line, comments=True)) is not None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict model nowhere.parquet", "nowhere.parquet"),
        ("predict model cut.parquet", "cut.parquet"),
        ("predict model timeless.parquet", r"timeless\.parquet has no hit column t"),
        ("predict model inf.parquet", r"inf\.parquet.*infinite"),
        ("predict encoder store", "no task"),
        ("predict store store", "store has no model.safetensors"),
        ("finetune --data hits.parquet --task direction", r"hits\.parquet.*dir_x.*labelled"),
        ("finetune --data store --task directoin", "neither a task"),
        ("finetune --data store --task direction --epoch 3", "did you mean --epochs"),
        ("finetune --data store --task direction --augment.noise 3", "augment.noise"),
        ("finetune --data store --task direction --backbone.dept 3", "dept"),
        ("finetune --data store --task direction --mode probe", "--pretrained"),
        ("pretrain --data store --mask.ratio 2", "mask.ratio must"),
        ("pretrain --data store --epochs many", "epochs"),
        ("pretrain --data store --preset hexcnn", "no tokens"),
        ("pretrain --data store --trackers nonesuch", "nonesuch"),
        ("pretrian", "no command"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(files, refusal, monkeypatch, line, message):
    monkeypatch.chdir(files)
    before = set(files.iterdir())
    text = refusal(*line.split(), "--out", "result")
    assert re.search(message, text), text
    assert "\n" not in text
    assert set(files.iterdir()) == before


def test_a_real_file_goes_through_the_launchers_as_it_is(shared, tmp_path, cli):
    data = shared / "data/graphnet/prometheus_raw/22980001_photons.parquet"
    reading = ["--geometry", shared / "data/prometheus/geometry/arca.geo"]
    launch = [sys.executable, "-m", "accelerate.commands.launch", ROOT / "pretrain/run.py"]
    subprocess.run([*launch, "--data", data, *reading, "--epochs", "2", "--out", tmp_path / "encoder"], check=True)
    training = ["--task", "direction", "--pretrained", tmp_path / "encoder", "--epochs", 2]
    cli("finetune", "--data", data, *reading, *training, "--out", tmp_path / "model")
    for name, options in {"with.parquet": reading, "without.parquet": []}.items():
        cli("predict", tmp_path / "model", data, *options, "--out", tmp_path / name)
        table = pq.read_table(tmp_path / name)
        assert table["status"].to_pylist() == ["ok"] * 5 + ["no_hits"] + ["ok"] * 4
    directions = [pq.read_table(tmp_path / name)["dir_z"].to_numpy() for name in ("with.parquet", "without.parquet")]
    np.testing.assert_allclose(*directions, atol=1e-4)


def test_demo(tmp_path, cli, capsys):
    cli("demo", "--events", 240, "--epochs", 1, "--out", tmp_path / "demo")
    rows = re.findall(r"(Supervised|on data|Augmentation)\W+\d+\.?\d* ± \S+\W+\d+\.?\d* ±", capsys.readouterr().out)
    assert rows == ["Supervised", "on data", "Augmentation"]
    assert (tmp_path / "demo/resolution.png").read_bytes().startswith(b"\x89PNG")


def test_calibrate_restores_coverage_and_keeps_the_estimates(files, tmp_path, cli, refusal):
    write_store(tmp_path / "spare", [toy_events(600, seed=1)], {})
    cli("calibrate", files / "model", tmp_path / "spare", "--out", tmp_path / "model")
    test = toy_events(600, seed=2)
    before, after = (load_model(folder / "model").predict(test) for folder in (files, tmp_path))
    assert after["vertex_x"].equals(before["vertex_x"])
    miss = np.abs(after["vertex_x"].to_numpy() - test.label("vertex_x"))
    assert np.mean(miss < before["vertex_x_sigma"].to_numpy()) < 0.3
    assert np.mean(miss < after["vertex_x_sigma"].to_numpy()) == pytest.approx(0.68, abs=0.07)
    assert "labelled events" in refusal("calibrate", files / "model", files / "hits.parquet", "--out", tmp_path / "x")


def test_a_package_with_no_build_for_this_python_says_which_to_use(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    for version, advice in (
        ((3, 15, 1), "no build for Python 3.15.*python3.14 -m venv"),
        ((3, 14, 8), "pip install h5py"),
    ):
        with monkeypatch.context() as patch, pytest.raises(NeptuneError, match=advice):
            patch.setattr(sys, "version_info", version)
            require("h5py", "hdf5", "Reading run.h5")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_training_on_many_threads_fits_into_a_clusters_address_space(files, tmp_path):
    command = f"{sys.executable} -m neptune finetune --data store --task direction --out {tmp_path / 'model'}"
    command += " --preset tiny --steps 2 --device cpu"
    threads = "OMP_NUM_THREADS=16 OMP_WAIT_POLICY=passive MKL_DYNAMIC=false"
    subprocess.run(["bash", "-c", f"ulimit -v 6000000; {threads} {command}"], cwd=files, check=True)


@pytest.mark.parametrize("status", [0, 75])
def test_the_slurm_script_passes_on_its_cores_and_requeues_a_stopped_run(tmp_path, status):
    for name, ending in (("srun", status), ("scontrol", 0)):
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >> {tmp_path}/calls\nexit {ending}\n')
        (tmp_path / name).chmod(0o755)
    job = {"PATH": f"{tmp_path}:/usr/bin:/bin", "SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "8"}
    assert subprocess.run(["bash", ROOT / "pretrain/train.sbatch", "pretrain"], env=job).returncode == status
    calls = (tmp_path / "calls").read_text()
    assert "srun --cpus-per-task=8 " in calls and ("scontrol requeue 7" in calls) == (status == 75)


def test_a_folder_of_many_stores_holds_their_detector_once(files, tmp_path):
    events = toy_events(1)
    for number in range(30):
        write_store(tmp_path / str(number), [replace(events, event_id=np.array([number]))], {})
    open_data(files / "store")  # Imports, which would count too.
    tracemalloc.start()
    joined = open_data(tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(joined) == 30 and peak < 30 * 2 * events.detector.positions.nbytes
