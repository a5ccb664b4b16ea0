"""neptune demo: the paper's experiment in small, through the same commands that users run."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from neptune.caches import caches_in
from neptune.cli import run_command
from neptune.errors import NeptuneError
from neptune.outputs import output_folder
from neptune.progress import note

if TYPE_CHECKING:
    from neptune.evaluation.metrics import Evaluation

PLOT = "resolution.png"
NOISE_HZ = 100
DOMAINS = {"test-data": f'"data" ({NOISE_HZ} Hz of noise)', "test-simulation": "simulation"}
METHODS = {"supervised": "Supervised", "pretrained": "Pretrained on data", "default": "Augmentation"}


@dataclass(frozen=True, kw_only=True)
class Options:
    out: Path = Path("neptune-demo")
    """The folder for the events, models, predictions and plot."""
    events: int = 16_000
    """Labelled tracks. There are as many unlabelled ones, and an eighth as many to test on."""
    epochs: float = 1
    """Passes over the labelled events, for each of the three models."""
    overwrite: bool = False
    """Replace a finished demo."""

    def __post_init__(self) -> None:
        if self.events < 200:
            raise NeptuneError(f"--events must be at least 200, got {self.events}.")


def _commands(options: Options) -> list[str]:
    """The command lines, with paths marked by @."""
    labelled = f"finetune --data @simulation --task direction --epochs {options.epochs:g}"
    plain = "--augment.enabled false"
    return [
        f"simulate --kind track --events {options.events} --seed 1 --out @simulation",
        f"simulate --kind track --events {options.events} --seed 2 --out @clean-data",
        f"simulate --kind track --events {options.events // 8} --seed 3 --out @test-simulation",
        f"noise @clean-data --rate_hz {NOISE_HZ} --seed 4 --out @data",
        f"noise @test-simulation --rate_hz {NOISE_HZ} --seed 5 --out @test-data",
        f"pretrain --data @data --preset tiny --epochs {options.epochs * 2:g} {plain} --out @encoder",
        f"{labelled} --preset tiny {plain} --out @supervised",
        f"{labelled} --pretrained @encoder {plain} --out @pretrained",
        f"{labelled} --preset tiny --unlabeled @data --out @default",
        *(f"predict @{method} @{test} --out @{method}-{test}.parquet" for method in METHODS for test in DOMAINS),
    ]


def _report(folder: Path) -> None:
    from matplotlib.figure import Figure
    from rich.console import Console
    from rich.table import Table

    from neptune.evaluation.figures import resolution_figure
    from neptune.evaluation.metrics import evaluate
    from neptune.events import EventStore

    figure = Figure(figsize=(10, 4), layout="constrained")
    results: list[list[Evaluation]] = []
    for axes, (test, title) in zip(figure.subplots(1, 2, sharey=True), DOMAINS.items(), strict=True):
        store = EventStore.open(folder / test)
        results.append([evaluate(store, folder / f"{key}-{test}.parquet", name=name) for key, name in METHODS.items()])
        resolution_figure(results[-1], bands=False, ax=axes)
        axes.set_title(f"On {title}")
    figure.savefig(folder / PLOT, dpi=130)

    table = Table("Model", *DOMAINS.values(), title="Median angular error in degrees")
    for row in zip(*results, strict=True):
        table.add_row(row[0].name, *(str(result["direction"].metrics["median_deg"]) for result in row))
    Console().print(table)


def run(options: Options) -> None:
    with (
        output_folder(options.out, options.overwrite, marker=PLOT) as folder,
        # Half a gigabyte of Arrow cache that nothing would read again should not stay in the user's home.
        tempfile.TemporaryDirectory(dir=folder) as cache,
        caches_in(cache),
    ):
        for line in _commands(options):
            note(f"\n$ neptune {line.replace('@', '')}")
            command, *words = (str(folder / word[1:]) if word[0] == "@" else word for word in line.split())
            run_command(command, words)
        _report(folder)
    print(f"The plot is {options.out / PLOT}, and the model with augmentation is {options.out / 'default'}.")
