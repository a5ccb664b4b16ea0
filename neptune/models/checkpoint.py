"""Checkpoints: a folder of `model.safetensors`, `config.json` and the card `README.md`, loaded strictly."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from neptune import __version__
from neptune.errors import NeptuneError
from neptune.events import Detector
from neptune.models.frame import recentered
from neptune.models.model import Model
from neptune.models.predictor import HeadConfig
from neptune.models.presets import BACKBONES, backbone_name
from neptune.models.tasks import Target
from neptune.outputs import output_folder
from neptune.settings import from_values

FORMAT_VERSION = 1
WEIGHTS = "model.safetensors"
CONFIG = "config.json"
CARD = "README.md"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def describe(model: Model) -> dict[str, Any]:
    """The content of `config.json`. Input and label scaling and the calibration are buffers among the weights."""
    return {
        "format_version": FORMAT_VERSION,
        "written_by": f"neptune {__version__}",
        "architecture": {
            "backbone": backbone_name(model.backbone),
            "config": asdict(model.backbone.config),
            "head": asdict(model.head_config),
        },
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
    call = "predict" if model.targets else "embed"
    return (
        "---\nlibrary_name: neptune\ntags: [physics, neutrino-telescope]\n---\n\n# A neptune model\n\n"
        f'```python\nneptune.load_model("this folder").{call}(neptune.read_events("your file"))\n```\n\n'
        f"It applies to the detector below, and to events like those that it was trained on.\n\n{block}\n"
    )


def shipped_models() -> dict[str, Path]:
    """The trained models that come with neptune. A wheel holds them in the package, and a clone beside it."""
    package = Path(__file__).resolve().parents[1]
    folder = package / "checkpoints" if (package / "checkpoints").is_dir() else package.with_name("checkpoints")
    return {weights.parent.name: weights.parent for weights in sorted(folder.glob(f"neptune-*/{WEIGHTS}"))}


def _locate(name: str | Path) -> Path:
    path = Path(name).expanduser()
    if (path / WEIGHTS).is_file():
        return path
    if path.with_name(f"{path.name or '_'}.unfinished").exists():
        raise NeptuneError(f"The training of {path} has not finished. Run its command again to resume it.")
    if str(name) in (shipped := shipped_models()):
        return shipped[str(name)]
    # A mistyped path must not be sent to a server, so a Hub id's first part may not be a folder here.
    if isinstance(name, str) and _HUB_ID.fullmatch(name) and not path.parent.exists():
        from huggingface_hub import snapshot_download

        try:
            return Path(snapshot_download(name, allow_patterns=[WEIGHTS, CONFIG]))
        except Exception as error:  # The client's errors share no base class.
            raise NeptuneError(
                f"{name} is neither a folder nor a model that the Hugging Face Hub gives "
                f"({type(error).__name__}). Check the name, and for the Hub your connection and login."
            ) from None
    problem = f"has no {WEIGHTS}" if path.exists() else "does not exist"
    raise NeptuneError(
        f"The model {name} {problem}. Give the folder that pretrain or finetune wrote, or one of: {', '.join(shipped)}."
    )


def build_model(fields: dict[str, Any]) -> Model:
    """An untrained model from the content of `config.json`."""
    if fields["format_version"] > FORMAT_VERSION:
        raise NeptuneError("It was written by a newer neptune; upgrade to read it")
    architecture = fields["architecture"]
    if architecture["backbone"] not in BACKBONES:
        raise NeptuneError(f"Its backbone {architecture['backbone']!r} is unknown; call register_backbone first")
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
    model.provenance = fields["provenance"]
    return model


def _mismatch(expected: dict[str, Tensor], found: dict[str, Tensor]) -> str | None:
    for name in sorted(expected.keys() | found.keys()):
        if name not in found or name not in expected:
            return f"{name} is {'missing' if name in expected else 'unexpected'}"
        if found[name].shape != expected[name].shape:
            return f"{name} has the shape {tuple(found[name].shape)}, not {tuple(expected[name].shape)}"
    return None


def load_model(name: str | Path) -> Model:
    """Load a folder, a shipped name or a Hugging Face Hub id onto the CPU, ready to predict."""
    folder = _locate(name)
    try:
        model = build_model(json.loads((folder / CONFIG).read_text(encoding="utf-8")))
        weights = load_file(folder / WEIGHTS)
    except NeptuneError as error:
        raise NeptuneError(f"{folder / CONFIG} cannot be used: {str(error).rstrip('.')}.") from None
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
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
