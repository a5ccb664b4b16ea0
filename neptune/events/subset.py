"""A large set of positions in a quarter of a byte each."""

import numpy as np

from neptune.events.ragged import offsets_from_counts


class Subset:
    """Indexed like `np.flatnonzero(mask)`, but held as bits, with a running count for every 64."""

    def __init__(self, mask: np.ndarray) -> None:
        packed = np.packbits(mask)
        self._words = np.pad(packed, (0, -len(packed) % 8)).reshape(-1, 8)
        self._before = offsets_from_counts(np.bitwise_count(self._words).sum(axis=1, dtype=np.uint8))

    def __len__(self) -> int:
        return int(self._before[-1])

    def __getitem__(self, ranks: np.ndarray) -> np.ndarray:
        word = np.searchsorted(self._before, ranks, "right") - 1
        seen = np.unpackbits(self._words[word], axis=1).cumsum(axis=1, dtype=np.uint8)
        return 64 * word + (seen > (ranks - self._before[word])[:, None]).argmax(axis=1)
