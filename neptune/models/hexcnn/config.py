"""The settings of a hex-CNN, and the named sizes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from neptune.errors import NeptuneError

Cleaning = Literal["none", "fixed", "adaptive"]
TimeZero = Literal["window", "mean"]
Pooling = Literal["max", "mean"]
Rows = tuple[tuple[int, ...], ...]


class Layer(NamedTuple):
    """One convolution and the pooling after it. A config holds it as a row of two to six numbers."""

    filters: int
    length: int
    """The kernel's extent along a string: an odd number of cells."""
    size: int = 1
    """Strings along an edge of the hexagon: 1 is a string alone, 2 adds its six neighbours."""
    orientation: int = 0
    """0 aligns the hexagon with the grid; 1 to `size` - 1 turn it."""
    pool_z: int = 1
    pool_xy: int = 1


@dataclass(frozen=True, kw_only=True)
class HexConfig:
    """What a hex-CNN reads from each module, and its layers."""

    main: Rows
    """The layers of the main array. A row is: filters, length, size, orientation, pool_z, pool_xy."""
    upper: Rows = ()
    """The layers of upper DeepCore, which run along each string."""
    lower: Rows = ()
    """The layers of lower DeepCore."""
    pooling: Pooling = "max"
    """How cells are merged where a layer pools."""
    sparse_cell: int | None = None
    """If set, cells are this many modules tall, take in DeepCore's modules, and are computed only where lit."""
    features: Literal[3, 9] = 9
    """All nine summaries of a module's hits, or only its charge, first time and spread in time."""
    cleaning: Cleaning = "none"
    """Keep the hits in the brightest `window_ns` (fixed), or in the span that most exceeds the noise (adaptive)."""
    window_ns: float = 6000.0
    """The length of the brightest window."""
    noise_pe_per_ns: float = 0.005
    """The light in the whole detector that adaptive cleaning takes for noise. IceCube's is about 0.003."""
    time_zero: TimeZero = "window"
    """Times count from the start of the brightest window, or from the charge-weighted mean."""
    saturation_pe: float | None = None
    """Modules with more charge than this count as saturated, and are left out."""
    bright_factor: float | None = None
    """Modules with more than this many times the mean charge of the hit modules are left out."""
    cherenkov_delay: float | None = None
    """The particle's path while its direct light gets one metre from the track. The default is the medium's."""

    def __post_init__(self) -> None:
        for name in ("main", "upper", "lower"):
            object.__setattr__(self, name, tuple(tuple(row) for row in getattr(self, name)))
            for row in getattr(self, name):
                _check_row(name, row)
        choices = {"cleaning": Cleaning, "time_zero": TimeZero, "pooling": Pooling, "features": Literal[3, 9]}
        for name, kind in choices.items():
            if getattr(self, name) not in get_args(kind):
                raise NeptuneError(f"The hex-CNN's {name} is {getattr(self, name)!r}. Use one of {get_args(kind)}.")
        for name in ("sparse_cell", "window_ns", "noise_pe_per_ns", "saturation_pe", "bright_factor"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise NeptuneError(f"The hex-CNN's {name} must be above 0, got {value}.")
        if not self.main:
            raise NeptuneError("The hex-CNN's main has no layers. Give it at least one row.")
        if self.sparse_cell is None:
            if not (self.upper and self.lower):
                raise NeptuneError("A dense hex-CNN needs layers for DeepCore too. Give upper and lower a row each.")
        elif self.upper or self.lower or len(set(self.main)) > 1 or Layer(*self.main[0])[-2:] != (1, 1):
            raise NeptuneError(
                "With sparse_cell, the hex-CNN repeats one layer. Make the rows of main equal and free of pooling, "
                "and leave upper and lower empty."
            )


def _check_row(name: str, row: tuple[int, ...]) -> None:
    if 2 <= len(row) <= len(Layer._fields):
        layer = Layer(*row)
        counts = (layer.filters, layer.length, layer.pool_z, layer.pool_xy)
        if min(counts) > 0 and layer.length % 2 and 0 <= layer.orientation < layer.size:
            if name == "main" or layer.size == layer.pool_xy == 1:
                return
            raise NeptuneError(f"The hex-CNN's {name} has the row {list(row)}. In DeepCore, size and pool_xy are 1.")
    raise NeptuneError(
        f"The hex-CNN's {name} has the row {list(row)}. Write [{', '.join(Layer._fields)}] with positive counts, an "
        "odd length and an orientation from 0 to size - 1. The last four may be left out."
    )


PRESETS = {
    "hexcnn": HexConfig(main=((32, 3, 2),) * 6, sparse_cell=3, cleaning="fixed", time_zero="mean"),
    # Table 2 of arXiv:2101.11589.
    "hexcnn-paper": HexConfig(
        main=(
            *[(10, 7, 3)] * 2,
            (20, 7, 3, 0, 2),
            *[(20, 7, 3), (20, 17, 2), (20, 7, 3), (20, 7, 3), (20, 17, 2)],
            (80, 7, 3, 0, 2, 2),
            *[(80, 5, 2)] * 5,
            (100, 5, 2, 0, 2, 2),
            *[(100, 5, 2)] * 2,
            (100, 5, 2, 0, 2, 2),
            *[(100, 3), (100, 1)],
        ),
        upper=((80, 9), (80, 9), (100, 9, 1, 0, 2), (100, 7), (100, 7), (100, 7, 1, 0, 2), (100, 5), (100, 5)),
        lower=((80, 9), (80, 9), (100, 9, 1, 0, 2), *[(100, 9), (100, 9), (100, 9, 1, 0, 2)] * 3, (100, 1), (100, 1)),
        saturation_pe=3000.0,
        bright_factor=10.0,
    ),
    # The bundle analysis gives its inputs but no sizes: these are those of dnn_reco's three-feature pre-selection.
    "hexcnn-precut": HexConfig(
        main=((10, 3, 2), (10, 3, 2, 0, 2), *[(10, 3, 2), (10, 3, 2, 0, 2, 2)] * 3),
        upper=((10, 3), (10, 3, 1, 0, 2)) * 2,
        lower=((10, 3), (10, 3, 1, 0, 2)) * 4,
        pooling="mean",
        features=3,
        cleaning="fixed",
        time_zero="mean",
    ),
}
