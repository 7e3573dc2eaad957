"""`--ray` for the verbs that answer images: each worker runs the verb itself, on a few of them."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from bns.cluster import require_ray_for
from bns.cluster.pool import open_pool
from bns.core.errors import ON_COMMAND_LINE
from bns.core.events import Context, Event, Listener, Note, ignore
from bns.data import Inputs
from bns.data.parcels import Parcel, Probe
from bns.data.stream import stream_parcels
from bns.store import Store
from bns.store.excerpt import Excerpt
from bns.training.inference import rows_to_hand_over

T = TypeVar("T")
Opener = Callable[[Excerpt, str, Listener], Any]
"""Gives a `Model` that reads an excerpt, on a device and with a listener."""

_BATCHES_IN_A_PARCEL = 4
"""Enough that a call's own cost is nothing, and few enough that the workers finish together."""


def spread(
    verb: Callable[[Any, Parcel], T],
    open_model: Opener,
    store: Store,
    images: Inputs,
    address: str,
    context: Context,
) -> Iterator[T]:
    """`verb(model, images)` in pieces, in order, from the model as it is at this call."""
    require_ray_for(address)
    probe = Probe()
    with store.reading() as snapshot:
        # A trial run refuses what one process would, and shows what the workers need.
        excerpt = Excerpt(snapshot)
        verb(open_model(excerpt, "cpu", ignore), probe)
    rows = _BATCHES_IN_A_PARCEL * rows_to_hand_over(min(one.size for one in probe.formats))
    last_notes: list[str] = []
    parcels = stream_parcels(images, probe.formats, rows, say=last_notes.append)

    def pieces() -> Iterator[T]:
        told: set[Note] = set()
        with open_pool(address, context.listener, gpus=not context.asked_for_cpu) as pool:
            parts = open_model, excerpt, pool.device.type, ON_COMMAND_LINE.get()
            state, calls = pool.share(_Worker, *parts), ((verb, parcel) for parcel in parcels)
            for _, (piece, notes) in pool.map(_Worker.run, state, calls, in_order=True):
                for note in notes:
                    if note not in told:
                        told.add(note)
                        context.listener(note)
                yield piece
        for text in last_notes:
            context.say(text)

    return pieces()


class _Worker:
    def __init__(
        self, open_model: Opener, excerpt: Excerpt, device: str, on_command_line: bool
    ) -> None:
        self._events: list[Event] = []
        self._model = open_model(excerpt, device, self._events.append)
        self._on_command_line = on_command_line

    def run(self, verb: Callable[[Any, Parcel], T], parcel: Parcel) -> tuple[T, list[Note]]:
        ON_COMMAND_LINE.set(self._on_command_line)
        self._events.clear()
        piece = verb(self._model, parcel)
        return piece, [event for event in self._events if isinstance(event, Note)]
