from importlib import import_module

import numpy as np
import pytest

from neptune.cli import COMMANDS, main


def test_running_out_of_memory_gets_a_message_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("neptune.cli.convert.run", lambda options: np.empty(2**60, np.uint8))
    with pytest.raises(SystemExit, match="neptune convert: ran out of memory"):
        main(["convert", "hits.csv", "--out", str(tmp_path / "store")])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_common_options_exist(command):
    module = import_module(f"neptune.cli.{command}")
    assert set(getattr(module, "COMMON", ())) <= set(module.Options.__dataclass_fields__)
