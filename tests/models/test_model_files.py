import json
import subprocess
import sys

import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest
import torch

import neptune
from neptune.errors import NeptuneError
from neptune.events import Events, write_store
from neptune.events.detector import builtin_icecube
from neptune.events.frames import angle_between
from neptune.models.checkpoint import save_model
from neptune.models.onnx_runtime import OnnxModel
from toy import toy_events
from untrained import SMALL_PAPER, numbers, untrained


@pytest.fixture
def saved(tmp_path):
    save_model(untrained(), tmp_path / "model")
    return tmp_path / "model"


def edit(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def test_round_trip(saved):
    events = toy_events(4)
    model = neptune.load_model(saved)
    assert isinstance(model, torch.nn.Module)
    assert model.predict(events).equals(untrained().predict(events))
    assert sorted(path.name for path in saved.iterdir()) == ["README.md", "config.json", "model.safetensors"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["architecture"]["config"].update(width=32), "has the shape"),
        (lambda c: c["architecture"]["config"].update(depth=3), "is missing"),
        (lambda c: c["architecture"]["config"].update(fit_steps=1), "is unexpected"),
        (lambda c: c["architecture"]["config"].update(colour=1), "colour"),
        (lambda c: c["architecture"].update(backbone="os.system"), "--plugin"),
        (lambda c: c["architecture"]["config"].update(depth=1_000_000), "between 1 and 256"),
        (lambda c: c["architecture"]["config"].update(depth=200, width=4096), "far larger"),
        (lambda c: c.update(provenance=[1]), "not a whole neptune checkpoint"),
        (lambda c: c.update(targets=None), "not a whole neptune checkpoint"),
        (lambda c: c.update(format_version=99), "newer"),
        (lambda c: c.clear(), "not a whole neptune checkpoint"),
    ],
)
def test_loading_is_strict(saved, change, message):
    edit(saved, change)
    with pytest.raises(NeptuneError, match=message) as error:
        neptune.load_model(saved)
    assert str(saved) in str(error.value)


def test_a_checkpoint_without_provenance_loads(saved):
    edit(saved, lambda config: config.update(provenance=None))
    assert neptune.load_model(saved).provenance == {}


def test_cut_off_and_missing_checkpoints(saved):
    (saved / "model.safetensors").write_bytes((saved / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(NeptuneError, match="Copy it again"):
        neptune.load_model(saved)
    with pytest.raises(NeptuneError, match="does not exist"):
        neptune.load_model(str(saved / "typo"))


def test_only_a_hub_id_goes_to_the_hub(saved, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, revision, **_: asked.append((name, revision)) or saved
    )
    monkeypatch.chdir(saved.parent)
    for name in ("hf:a-group/a-model", "hf:a-group/a-model@v2"):
        assert neptune.load_model(name).task == "cascade"
    with pytest.raises(NeptuneError, match=r"does not exist.*hf:rnus/direction"):
        neptune.load_model("rnus/direction")
    assert asked == [("a-group/a-model", None), ("a-group/a-model", "v2")]


@pytest.mark.parametrize("preset", ["tiny", "paper", "hexcnn", "hexcnn-precut"])
def test_onnx_gives_the_torch_answer(tmp_path, cli, preset):
    model = untrained(preset, **{"paper": SMALL_PAPER, "tiny": {"fit_steps": 2}}.get(preset, {}))
    for calibration in model.predictor.calibrations.values():
        calibration.slopes += 0.1
    save_model(model, tmp_path / "model")
    cli("export", tmp_path / "model", "--out", tmp_path / "model.onnx")
    tiny = Events.from_hits(builtin_icecube(), [0, 1, 1, 3], [9, 70, 71], [0, 5, 9])
    events = Events.concatenate([toy_events(4), toy_events(2, reach_m=400), tiny])
    expected, table = model.predict(events), OnnxModel(tmp_path / "model.onnx").predict(events)
    assert table.schema == expected.schema
    assert np.degrees(np.nanmax(angle_between(numbers(table)[:, :3], numbers(expected)[:, :3]))) < 0.1
    np.testing.assert_allclose(numbers(table), numbers(expected), rtol=1e-3, atol=0.02)
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()

    if preset == "hexcnn-precut":
        network = onnx.load(tmp_path / "model.onnx")
        (entry,) = [entry for entry in network.metadata_props if entry.key == "neptune"]
        good = json.loads(entry.value)
        for change in ({"columns": ["one"]}, {"targets": None}, {"detector": {}}, {"onnx_format_version": "2"}):
            entry.value = json.dumps(good | change)
            onnx.save(network, tmp_path / "edited.onnx")
            with pytest.raises(NeptuneError, match=r"edited\.onnx.*xport the model again"):
                OnnxModel(tmp_path / "edited.onnx")
    if preset in ("tiny", "hexcnn"):
        write_store(tmp_path / "events", [events[:6]], {})
        code = "import sys; from neptune.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
        command = ["predict", "model.onnx", "events", "--out", "out.parquet"]
        subprocess.run([sys.executable, "-c", code, *command], cwd=tmp_path, check=True)
        np.testing.assert_allclose(
            numbers(pq.read_table(tmp_path / "out.parquet", columns=table.column_names)), numbers(table)[:6], atol=1e-3
        )
