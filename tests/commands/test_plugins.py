"""The examples of docs/extending.md, through the commands."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import neptune
from neptune.events import write_store
from toy import toy_events

ROOT = Path(__file__).parents[2]
PLUGINS = {path.stem.removesuffix("_plugin"): path for path in (ROOT / "tests/plugins").glob("*_plugin.py")}


@pytest.fixture
def events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    write_store(tmp_path / "store", [made := toy_events(200)], {})
    return made


def in_a_new_process(*arguments):
    return subprocess.run([sys.executable, "-m", *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("name", sorted(PLUGINS))
def test_the_manual_shows_each_example_as_it_is(name):
    source = PLUGINS[name].read_text()
    assert source in (ROOT / "docs/extending.md").read_text() and source.count("\n") < 30


def test_subclasses_pretrain_finetune_load_and_export(events, cli):
    plugins = ["--plugin", PLUGINS["backbone"], "--plugin", PLUGINS["head"]]
    short = ["--data", "store", "--steps", 3, "--batch_events", 8]
    small = ["--preset", "gated", "--backbone.fit_steps", 1]
    launched = in_a_new_process(
        "accelerate.commands.launch", "-m", "neptune", "pretrain", *short, *small, *plugins, "--out", "encoder"
    )
    assert launched.returncode == 0, launched.stderr
    cli("pretrain", *short, *small, *plugins, "--mask.kind", "temporal", "--out", "masked")
    Path("task.yaml").write_text("task: mine\ntargets: [{label: direction, head: upward}]\n")
    cli(
        "finetune",
        *short,
        *plugins,
        "--config",
        "task.yaml",
        "--pretrained",
        "encoder",
        "--workers",
        1,
        "--out",
        "model",
    )
    cli("export", "model", *plugins, "--out", "model.onnx")
    expected = neptune.load_model("model").predict(events)
    assert set(expected["surely_upward"].to_pylist()) <= {0, 1}

    assert in_a_new_process("neptune", "predict", "model.onnx", "store", "--out", "onnx.parquet").returncode == 0
    np.testing.assert_allclose(pq.read_table("onnx.parquet")["dir_z"], expected["dir_z"], atol=1e-4)
    refused = in_a_new_process("neptune", "predict", "model", "store", "--out", "torch.parquet")
    assert refused.returncode == 1 and "--plugin backbone_plugin --plugin head_plugin" in refused.stderr


def test_a_backbone_from_scratch_learns_and_exports(events, cli):
    plugin = ["--plugin", PLUGINS["simple_backbone"]]
    settings = ["--preset", "brightness", "--steps", 150, "--learning_rate", 0.01, "--augment.enabled", "false"]
    cli("finetune", "--data", "store", "--task", "energy", *settings, *plugin, "--out", "model")
    cli("export", "model", *plugin, "--out", "model.onnx")
    cli("predict", "model.onnx", "store", *plugin, "--out", "found.parquet")
    assert np.median(np.abs(pq.read_table("found.parquet")["energy"] / events.label("energy") - 1)) < 0.2


def test_an_objective_of_ones_own_pretrains(events, cli):
    settings = ["--preset", "tiny", "--backbone.fit_steps", 0, "--steps", 150, "--batch_events", 8]
    cli(
        "pretrain",
        "--data",
        "store",
        *settings,
        "--plugin",
        PLUGINS["objective"],
        "--objective",
        "charge",
        "--out",
        "encoder",
    )
    assert (
        neptune.load_model("encoder").provenance["result"]["validation_loss"] < np.log1p(events.total_charge).var() / 2
    )


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [("absent", None, "was not found"), ("broken.py", "1 / 0", "ZeroDivisionError"), ("json.py", "", "another module")],
)
def test_a_plugin_that_cannot_be_loaded_gets_a_message(events, refusal, name, source, message):
    if source is not None:
        Path(name).write_text(source)
    assert message in refusal("inspect", "store", "--plugin", name, "--out", "look")
