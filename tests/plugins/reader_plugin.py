"""Reads text files with a line `event ID ENERGY` for each event, followed by a line `X Y Z T` for each hit."""

from neptune.readers import register_reader


def read_evt(path):
    hits = {"event_id": [], "x": [], "y": [], "z": [], "t": []}
    labels = {"event_id": [], "energy": []}
    for line in path.read_text().splitlines():
        words = line.split()
        if words[0] == "event":
            labels["event_id"].append(int(words[1]))
            labels["energy"].append(float(words[2]))
        else:
            row = [labels["event_id"][-1], *map(float, words)]
            for column, value in zip(hits.values(), row, strict=True):
                column.append(value)
    yield hits, labels  # For a large file, yield every few thousand events.


register_reader(".evt", read_evt)
