"""How a model does on labelled recordings when it is not told where the events are."""

from dataclasses import dataclass

from edgednn.data import Dataset
from edgednn.data.labels import number_classes
from edgednn.data.recordings.tracks import Recording
from edgednn.data.recordings.windows import Windows
from edgednn.inference.model import CompiledModel
from edgednn.inference.streams import by_track, play


@dataclass(frozen=True)
class StreamScores:
    # The labelled stretches that should give an event, and those of them that gave none.
    events: int
    misses: int
    # Events where the labels have none of that class.
    false_alarms: int
    # None where the rate of a log is not known.
    hours: float | None
    misses_per_hour: float | None
    false_alarms_per_hour: float | None


def stream_scores(model: CompiledModel, dataset: Dataset) -> StreamScores | None:
    """Each file is played whole. None unless it has labelled recordings, and the model finds events."""
    store, output = dataset.store, model.outputs[0]
    if not (isinstance(store, Windows) and model.trigger and dataset.labels is not None):
        return None
    recordings, classes = store.recordings, dataset.classes
    places = number_classes((each.label or "" for each in recordings.items), classes, dataset.origin)[1]
    tracks, rate = {recordings.items[owner].track for owner in store.owners[dataset.rows]}, store.windowing.rate
    events = misses = false_alarms = samples = 0
    for track, stretches in by_track(recordings):
        if track not in tracks:
            continue
        found = play(model, Recording.of(track), rate).events
        wanted = [(output.event_of(classes[places[each.label or ""]], classes), each) for each in stretches]
        spans = [(name, s.start / (rate or 1), (s.start + s.length) / (rate or 1)) for name, s in wanted if name]
        explained: set[object] = set()
        for name, start, end in spans:
            hits = {event for event in found if event.label == name and event.start < end and start < event.end}
            misses, explained = misses + (not hits), explained | hits
        events, samples = events + len(spans), samples + track.length
        false_alarms += len(found) - len(explained)
    hours = samples / rate / 3600 if rate else None
    return StreamScores(events, misses, false_alarms, hours, hours and misses / hours, hours and false_alarms / hours)
