"""The `neptune` command. Each subcommand is a module with an `Options` dataclass and `run(options)`."""

import gc
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from itertools import pairwise

from neptune import __version__
from neptune.errors import NeptuneError, StoppedEarly
from neptune.memory import spare_address_space
from neptune.stopping import stopping_at_once

COMMANDS = {
    "demo": "Simulate, pretrain, finetune and compare, in a few minutes",
    "simulate": "Simulate events into a store",
    "convert": "Convert your files into a store",
    "inspect": "Summarise events, and draw them",
    "noise": "Add Poisson noise to events",
    "shift": "Make events differ from simulation: bursts, dead modules, wrong clocks and more",
    "pretrain": "Pretrain an encoder on unlabelled events",
    "finetune": "Train a model for a task, from a pretrained encoder or from scratch",
    "calibrate": "Refit a model's uncertainties to other labelled events",
    "predict": "Apply a model to events",
    "fit": "Reconstruct events with a classical fit",
    "scan": "Draw one event's likelihood over the sky",
    "evaluate": "Score predictions against labels",
    "compare": "Find where two samples, such as data and simulation, differ",
    "study": "Train methods alike, and score them under shifts",
    "tabulate": "Build light-yield tables for a medium",
    "export": "Write a model as ONNX, which runs without torch",
}
_RUN_AS_RANKS = ("pretrain", "finetune")
"""Several processes run these with one --out, so the first rank claims it later."""


def _usage() -> str:
    commands = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    return f"usage: neptune COMMAND [options]\n\n{commands}\n\nRun 'neptune COMMAND --help' for a command's options."


def run_command(command: str, arguments: list[str]) -> None:
    from neptune.cli.parsing import parse_options
    from neptune.outputs import check_apart, claim, input_paths

    module = import_module(f"neptune.cli.{command}")
    options = parse_options(command, COMMANDS[command], module, arguments)
    if (out := getattr(options, "out", None)) is None:
        module.run(options)
        return
    inputs = [*input_paths(options), *_config_files(arguments)]
    if command in _RUN_AS_RANKS:
        check_apart(out, inputs)
        module.run(options)
        return
    with claim(out, inputs):
        module.run(options)


def _config_files(arguments: list[str]) -> list[str]:
    words = [word for argument in arguments for word in argument.split("=", argument.startswith("--"))]
    return [value for flag, value in pairwise(words) if flag == "--config"]


def main(argv: Sequence[str] | None = None) -> None:
    """Run one command. Bad input ends in one message on standard error and a non-zero exit."""
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(f"neptune {__version__}" if command == "--version" else _usage())
        return
    if command not in COMMANDS:
        sys.exit(f"neptune: there is no command {command!r}. Choose from: {', '.join(COMMANDS)}.")

    spare_address_space()
    gc.set_threshold(100_000)  # At the default of 700, collecting takes a tenth of the time of the imports.
    # Schedulers stop jobs with SIGTERM. Unwinding removes partial outputs and temporary stores.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        # Slurm's warning can come while torch is still being imported.
        with stopping_at_once() if command in _RUN_AS_RANKS else nullcontext():
            run_command(command, arguments)
    except StoppedEarly as stop:
        print(f"neptune {command}: {stop}", file=sys.stderr)
        sys.exit(stop.EXIT_STATUS)
    except NeptuneError as error:
        sys.exit(f"neptune {command}: {error}")
    except OSError as error:
        sys.exit(f"neptune {command}: {error}. Check the path, its permissions and the free space.")
    except MemoryError:
        sys.exit(
            f"neptune {command}: ran out of memory. Ask for more (`ulimit -v` shows a cluster's limit), or work on "
            "fewer events at once."
        )
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous)
