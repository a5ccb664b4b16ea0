"""From the name of a model to its folder."""

import re
from pathlib import Path

from neptune.errors import NeptuneError

WEIGHTS = "model.safetensors"
CONFIG = "config.json"
_HUB = "hf:"
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?")


def unfinished_folder(out: Path) -> Path:
    """Where a training keeps its state. It lies beside the output, which does not exist until the run ends."""
    out = out.resolve()
    return out.with_name(f"{out.name}.unfinished") if out.name else out


def shipped_models() -> dict[str, Path]:
    """The trained models that come with neptune. A wheel holds them in the package, and a clone beside it."""
    package = Path(__file__).resolve().parents[1]
    folder = package / "checkpoints" if (package / "checkpoints").is_dir() else package.with_name("checkpoints")
    return {weights.parent.name: weights.parent for weights in sorted(folder.glob(f"neptune-*/{WEIGHTS}"))}


def _from_hub(name: str) -> Path:
    from huggingface_hub import snapshot_download

    if not (parts := _HUB_ID.fullmatch(name.removeprefix(_HUB).lstrip("/"))):
        raise NeptuneError(
            f"{name} is no name of a model on the Hub. Write {_HUB}OWNER/NAME, or {_HUB}OWNER/NAME@REVISION."
        )
    try:
        return Path(snapshot_download(parts[1], revision=parts[2], allow_patterns=[WEIGHTS, CONFIG]))
    except Exception as error:  # The client's errors share no base class.
        raise NeptuneError(
            f"The Hugging Face Hub does not give {name} ({type(error).__name__}). "
            "Check the name, the revision, your connection and your login."
        ) from None


def locate(name: str | Path) -> Path:
    """Only a name that begins with hf: leaves the machine, so that a mistyped path never does."""
    if str(name).startswith(_HUB):
        return _from_hub(str(name))
    path = Path(name).expanduser()
    if (path / WEIGHTS).is_file():
        return path
    if str(name) in (shipped := shipped_models()) and not unfinished_folder(path).exists():
        return shipped[str(name)]
    if path.name and unfinished_folder(path).exists():
        raise NeptuneError(f"The training of {path} has not finished. Run its command again to resume it.")
    problem = f"has no {WEIGHTS}" if path.exists() else "does not exist"
    hub = f"{_HUB}{name}" if _HUB_ID.fullmatch(str(name)) else f"{_HUB}OWNER/NAME"
    raise NeptuneError(
        f"The model {name} {problem}. Give the folder that pretrain or finetune wrote, one of {', '.join(shipped)}, "
        f"or {hub} for a model on the Hugging Face Hub."
    )
