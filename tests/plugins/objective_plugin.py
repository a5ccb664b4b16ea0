import numpy as np
from torch import nn

from neptune.models.batch import Batch
from neptune.training.objectives import Losses, Objective, register_objective, tally


class GuessTheCharge(Objective):
    """Pretraining with no label: the summary must give the event's total charge."""

    def __init__(self, model, options):
        super().__init__(model, options)
        self.guess = nn.Linear(model.backbone.width, 1)

    def prepare(self, events, origin, random):
        return Batch.of(self.model.batch(events), log_charge=np.log1p(events.total_charge, dtype=np.float32))

    def forward(self, batch):
        summary = self.model.backbone(batch.arrays()).features
        loss = (self.guess(summary)[:, 0] - batch["log_charge"]).square()
        return Losses(loss, {"loss": tally(loss)})


register_objective("charge", GuessTheCharge)
