"""Checkpoints: a folder of `model.safetensors`, `config.json` and the card `README.md`, loaded strictly."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from neptune import __version__
from neptune.errors import NeptuneError
from neptune.events import Detector
from neptune.models.frame import recentered
from neptune.models.heads import HEADS
from neptune.models.heads.predictor import HeadConfig
from neptune.models.locating import CONFIG, WEIGHTS, locate
from neptune.models.model import Model
from neptune.models.presets import BACKBONES, backbone_name
from neptune.models.tasks import Target
from neptune.outputs import output_folder
from neptune.settings import from_values

FORMAT_VERSION = 2
CARD = "README.md"
_FORMAT_1_CHERENKOV_DELAYS = {"fit_steps": 0.87, "sparse_cell": 0.92}
"""What the transformers and the hex-CNNs of format 1 were trained with, by a setting that only they have."""


def describe(model: Model) -> dict[str, Any]:
    """The content of `config.json`. Input and label scaling and the calibration are buffers among the weights."""
    modules = {type(part).__module__ for part in (model.backbone, *(model.predictor.heads if model.predictor else ()))}
    return {
        "format_version": FORMAT_VERSION,
        "written_by": f"neptune {__version__}",
        "architecture": {
            "backbone": backbone_name(model.backbone),
            "config": asdict(model.backbone.config),
            "head": asdict(model.head_config),
        },
        "plugins": sorted(name for name in modules if not name.startswith("neptune.")),
        "preset": model.preset,
        "finds_tracks": model.finds_tracks,
        "task": model.task,
        "targets": [asdict(target) for target in model.targets],
        "provenance": model.provenance,
        "detector": model.detector.to_json(),
    }


def write_checkpoint(model: Model, folder: Path) -> None:
    """Fill an existing folder."""
    fields = [f"  {json.dumps(key)}: {json.dumps(value, default=str)}" for key, value in describe(model).items()]
    (folder / CONFIG).write_text("{\n" + ",\n".join(fields) + "\n}\n", encoding="utf-8")
    (folder / CARD).write_text(_card(model), encoding="utf-8")
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    (folder / WEIGHTS).write_bytes(save(weights))


def save_model(model: Model, path: str | Path, *, overwrite: bool = False) -> None:
    """Write a checkpoint, which is also a complete Hugging Face Hub repository."""
    with output_folder(Path(path), overwrite, marker=WEIGHTS) as folder:
        write_checkpoint(model, folder)


def _card(model: Model) -> str:
    facts = {
        "task": model.task or "none (a pretrained encoder)",
        "backbone": backbone_name(model.backbone),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "detector": repr(model.detector),
        **model.provenance,
    }
    # Indented JSON is a code block that no name or label can break out of.
    block = "\n".join(f"    {line}" for line in json.dumps(facts, indent=2, default=str).splitlines())
    call = "predict" if model.targets or model.finds_tracks else "embed"
    return (
        "---\nlibrary_name: neptune\ntags: [physics, neutrino-telescope]\n---\n\n# A neptune model\n\n"
        f'```python\nneptune.load_model("this folder").{call}(neptune.read_events("your file"))\n```\n\n'
        f"It applies to the detector below, and to events like those that it was trained on.\n\n{block}\n"
    )


def _migrated(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The content of `config.json` in today's format."""
    if fields["format_version"] > FORMAT_VERSION:
        raise NeptuneError("It was written by a newer neptune; upgrade to read it")
    if fields["format_version"] > 1:
        return dict(fields)
    architecture = fields["architecture"]
    for setting, delay in _FORMAT_1_CHERENKOV_DELAYS.items():
        if setting in architecture["config"]:
            architecture = architecture | {"config": architecture["config"] | {"cherenkov_delay": delay}}
    return {
        **fields,
        "architecture": architecture,
        "plugins": [],
        "finds_tracks": not fields["targets"],
        "preset": (fields["provenance"] or {}).get("preset"),
    }


def build_model(description: Mapping[str, Any]) -> Model:
    """An untrained model from the content of `config.json`."""
    fields = _migrated(description)
    architecture = fields["architecture"]
    unknown = {architecture["backbone"]} - set(BACKBONES) | {target["head"] for target in fields["targets"]} - set(
        HEADS
    )
    if unknown:
        plugins = " ".join(f"--plugin {name}" for name in fields["plugins"] or ["MODULE"])
        raise NeptuneError(
            f"It needs the backbone or head {min(unknown)!r}, which a plugin defines. Pass {plugins}; "
            "in Python, import it first"
        )
    kind = BACKBONES[architecture["backbone"]]
    detector = Detector.from_json(fields["detector"])
    config = from_values(kind.Config, architecture["config"], "backbone")
    model = Model(
        kind(config, recentered(detector, tuple(detector.origin))),
        detector,
        fields["task"],
        [from_values(Target, target, "target") for target in fields["targets"]],
        from_values(HeadConfig, architecture["head"], "head"),
    )
    model.finds_tracks = bool(fields["finds_tracks"]) and model.backbone.cherenkov_delay is not None
    model.preset, model.provenance = fields["preset"], dict(fields["provenance"] or {})
    return model


@contextmanager
def _no_larger_than(weights: Mapping[str, Tensor]) -> Iterator[None]:
    """Stop building a network as soon as it has outgrown the file, before it takes the memory."""
    room = 2 * sum(weight.numel() for weight in weights.values()) + 1_000_000

    def count(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
        nonlocal room
        room -= 0 if parameter is None else parameter.numel()
        if room < 0:
            raise NeptuneError(
                f"Its network is far larger than {WEIGHTS}. Use the two files of one checkpoint, unedited"
            )

    with register_module_parameter_registration_hook(count):
        yield


def _mismatch(expected: dict[str, Tensor], found: dict[str, Tensor]) -> str | None:
    for name in sorted(expected.keys() | found.keys()):
        if name not in found or name not in expected:
            return f"{name} is {'missing' if name in expected else 'unexpected'}"
        if found[name].shape != expected[name].shape:
            return f"{name} has the shape {tuple(found[name].shape)}, not {tuple(expected[name].shape)}"
    return None


def load_model(name: str | Path) -> Model:
    """Load a folder, a shipped name, or hf:OWNER/NAME[@REVISION] from the Hugging Face Hub, onto the CPU."""
    folder = locate(name)
    try:
        weights = load_file(folder / WEIGHTS)
        with _no_larger_than(weights):
            model = build_model(json.loads((folder / CONFIG).read_text(encoding="utf-8")))
    except NeptuneError as error:
        raise NeptuneError(f"{folder / CONFIG} cannot be used: {str(error).rstrip('.')}.") from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError, SafetensorError) as error:
        raise NeptuneError(
            f"{folder} is not a whole neptune checkpoint ({type(error).__name__}: {error}). Copy it again."
        ) from None
    if mismatch := _mismatch(model.state_dict(), weights):
        raise NeptuneError(
            f"{folder / WEIGHTS} does not fit the network in {CONFIG}: {mismatch}. "
            "Use the two files of one checkpoint, unedited."
        )
    model.load_state_dict(weights)
    return model.eval()
