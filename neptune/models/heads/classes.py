"""The head for classes. Axes: B events."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor
from torch.nn import functional

from neptune.errors import NeptuneError
from neptune.models.heads.base import Head, LossKind
from neptune.models.tasks import Target


class ClassHead(Head):
    """The probability of a true-or-false label, or of each of `Target.classes`."""

    replayable = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.num_outputs = len(target.classes) or 1

    def truth(self, labels: pa.Table, rows: int) -> np.ndarray:
        (label,), classes = self.target.columns, self.target.classes
        if not classes or label not in labels.column_names:
            values = super().truth(labels, rows)
            wrong = ~np.isin(values, (0, 1)) & ~np.isnan(values)
        else:
            # Compared as numbers where they are, since a code may be 14 in one file and 14.0 in another.
            numeric = pa.types.is_floating(labels[label].type) and all(name.lstrip("-").isdigit() for name in classes)
            kind = pa.float64() if numeric else pa.string()
            index = pc.index_in(labels[label].cast(kind), pa.array(classes).cast(kind))
            values = index.cast(pa.float64()).to_numpy()[:, None]
            wrong = np.isnan(values[:, 0]) & ~labels[label].is_null(nan_is_null=True).to_numpy()
        if wrong.any():
            raise NeptuneError(
                f"The class label {label!r} has the value {labels[label][wrong.argmax()]}, which is not one of "
                f"{', '.join(classes or ('true', 'false'))}. List every value in the target's `classes`."
            )
        return values

    def check(self, lowest: np.ndarray, highest: np.ndarray) -> None:
        if lowest == highest:
            only = (self.target.classes or ("false", "true"))[int(lowest[0])]
            raise NeptuneError(
                f"The label {self.target.label!r} is {only} for every event, so there is nothing to learn. "
                "Add events of another class to --data."
            )

    def loss(self, estimate: Tensor, log_width: Tensor, truth: Tensor, kind: LossKind) -> Tensor:
        if self.target.classes:
            return functional.cross_entropy(estimate, truth[:, 0].long(), reduction="none")
        return functional.binary_cross_entropy_with_logits(estimate[:, 0], truth[:, 0].float(), reduction="none")

    def columns(self, estimate: Tensor, radius: Tensor | None) -> dict[str, Tensor]:
        label = self.target.label
        if self.target.classes:
            shares = estimate.softmax(1).unbind(1)
            return {f"{label}_score_{name}": share for name, share in zip(self.target.classes, shares, strict=True)}
        return {f"{label}_score": estimate[:, 0].double().sigmoid()}
