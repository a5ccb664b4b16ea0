"""What the tests of training share."""

from dataclasses import replace

import pyarrow as pa
from safetensors.torch import load_file


def with_labels(events, **columns):
    labels = {name: events.labels[name] for name in events.labels.column_names}
    return replace(events, labels=pa.table(labels | {k: pa.array(v, from_pandas=True) for k, v in columns.items()}))


def weights(folder):
    return load_file(folder / "model.safetensors")
