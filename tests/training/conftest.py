import pytest

from neptune.events import write_store
from neptune.training.config import MaskConfig
from neptune.training.finetuning import FinetuneOptions, finetuner
from neptune.training.pretraining import PretrainOptions, pretrainer
from toy import toy_events


@pytest.fixture(scope="module")
def events():
    return toy_events(400)


@pytest.fixture(scope="module")
def store(events, tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("toy") / "store", [events], {})


@pytest.fixture
def options(store, tmp_path):
    def make(out="model", **changes):
        defaults = {"data": [str(store.path)], "task": "direction", "preset": "tiny", "steps": 6, "batch_events": 8}
        defaults["device"] = "cpu"
        return FinetuneOptions(out=tmp_path / out, **(defaults | changes))

    return make


@pytest.fixture
def trainer_of(options, store, tmp_path):
    def make(run, **settings):
        settings = {"device": "cpu", "batch_events": 12, "backbone": {"fit_steps": 2, "max_tokens": 40}} | settings
        if run in ("points", "temporal"):
            mask = MaskConfig(kind=run)
            return pretrainer(
                PretrainOptions(data=[str(store.path)], out=tmp_path / "out", preset="tiny", mask=mask, **settings)
            )
        settings |= {"unlabeled": str(store.path), "unlabeled_weight": 1} if run == "joint" else {}
        return finetuner(options(task="cascade", adaptive_label_weights=True, **settings))

    return make
