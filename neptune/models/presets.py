"""The backbones by name, and their named sizes."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from neptune.errors import NeptuneError
from neptune.models import hexcnn
from neptune.models.backbone import Backbone
from neptune.models.heads.predictor import HeadConfig
from neptune.models.transformer import PointTransformer, TransformerConfig


@dataclass(frozen=True)
class Preset:
    """A network, and the training settings that suit it."""

    backbone: str
    config: Any
    head: HeadConfig
    learning_rate: float
    batch_tokens: int
    optimizer: Literal["adamw", "muon"] = "adamw"


BACKBONES: dict[str, type[Backbone]] = {"transformer": PointTransformer, "hexcnn": hexcnn.HexCNN}

_TINY = TransformerConfig(max_tokens=128, neighbors=8, depth=1, width=64, heads=2, feed_forward=128, fit_steps=5)
_MEDIUM = TransformerConfig(max_tokens=256, neighbors=16, depth=6, width=256, heads=4, feed_forward=768)
_PAPER = TransformerConfig(
    tokenizer="paper",
    max_tokens=512,
    neighbors=32,
    depth=12,
    width=512,
    heads=8,
    feed_forward=1024,
    dropout=0.1,
    fit_steps=0,
)
PRESETS = {
    "tiny": Preset("transformer", _TINY, HeadConfig(width=96), 3e-3, 3072, "muon"),
    "small": Preset("transformer", TransformerConfig(), HeadConfig(), 2e-3, 6144, "muon"),
    "medium": Preset("transformer", _MEDIUM, HeadConfig(width=256), 2.5e-3, 32_768, "muon"),
    "paper": Preset("transformer", _PAPER, HeadConfig(width=512, layers=1), 1e-4, 131_072),
    "hexcnn": Preset("hexcnn", hexcnn.PRESETS["hexcnn"], HeadConfig(), 3e-3, 1024, "muon"),
    "hexcnn-paper": Preset("hexcnn", hexcnn.PRESETS["hexcnn-paper"], HeadConfig(width=300), 1e-3, 4096),
    "hexcnn-precut": Preset("hexcnn", hexcnn.PRESETS["hexcnn-precut"], HeadConfig(width=50, layers=1), 3e-3, 4096),
}


def register_backbone(name: str, backbone: type[Backbone], like: str | None = None) -> None:
    """Make `preset=name` use your class. Do it before loading the checkpoint too.

    Args:
        like: A preset whose sizes and training settings it takes. Without one, it has its default config.
    """
    BACKBONES[name] = backbone
    if like is None:
        PRESETS[name] = Preset(name, backbone.Config(), HeadConfig(), 1e-3, 4096)
    else:
        PRESETS[name] = replace(find_preset(like), backbone=name, config=backbone.Config(**vars(PRESETS[like].config)))


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise NeptuneError(
            f"There is no preset {name!r}. Choose from: {', '.join(PRESETS)}, or load yours with --plugin."
        )
    return PRESETS[name]


def backbone_name(backbone: Backbone) -> str:
    for name, kind in BACKBONES.items():
        if type(backbone) is kind:
            return name
    raise NeptuneError(f"{type(backbone).__name__} has no name to be saved under. Call register_backbone first.")
