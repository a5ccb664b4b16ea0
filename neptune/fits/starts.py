"""Predictions that a fit starts from."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.frames import DIRECTION_LABELS
from neptune.events.predictions import OK
from neptune.fits.observation import LINE_POINT, VERTEX

_GROUPS = (DIRECTION_LABELS, ("zenith", "azimuth"), VERTEX, LINE_POINT, ("vertex_t",), ("fit_t",))


class Starts:
    def __init__(self, table: pa.Table | None) -> None:
        self._table = table
        if table is None:
            return
        names = [name for group in _GROUPS if set(group) <= set(table.column_names) for name in group]
        if "event_id" not in table.column_names or not (names or any("energy" in n for n in table.column_names)):
            raise NeptuneError(
                f"The predictions to start from have the columns {', '.join(table.column_names)}. They need event_id, "
                "and dir_x/y/z, zenith and azimuth, or vertex_x/y/z."
            )
        if "status" in table.column_names:
            table = table.filter(pc.field("status") == OK)
        self._table = table.select(["event_id", *names]).sort_by("event_id").combine_chunks()

    def of(self, events: Events) -> pa.Table:
        """One row for each event, null where there is none. Without predictions, no column."""
        if self._table is None or not len(self._table):
            return pa.table({})
        ids = self._table["event_id"].to_numpy()
        rows = np.searchsorted(ids, events.event_id).clip(max=len(ids) - 1)
        return self._table.take(pa.array(rows, mask=ids[rows] != events.event_id))
