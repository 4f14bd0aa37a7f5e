"""The events that two refreshes tell of: an Xid, a reset, or a GPU that is no longer listed."""

from gpulens_core.records import Event, EventKind
from gpulens_producers.collectors.base import GpuReading
from gpulens_producers.collectors.dcgm.exporter import SOURCE
from gpulens_producers.collectors.nvml.health import GpuHealth
from gpulens_producers.logs.exposition import MAX_XID
from gpulens_producers.logs.fields import XID


class Changes:
    def __init__(self) -> None:
        self._health: dict[str | None, GpuHealth] = {}
        self._xids: dict[str | None, float] = {}

    def update(self, gpus: list[GpuReading], now_us: int) -> list[Event]:
        cards = {gpu.subject.gpu_uuid: gpu for gpu in gpus if not gpu.subject.parent_uuid}
        for uuid in cards.keys() - self._health.keys():
            self._health[uuid] = GpuHealth(cards[uuid].subject)
            # The gauge stays set after a repair, so what it shows at first may be weeks old.
            self._xids[uuid] = cards[uuid].values.get(XID, 0)
        events = []
        for uuid, health in self._health.items():
            card = cards.get(uuid)
            changes = (
                health.answer(card.values.get("energy_j"))
                if card
                else health.fail("it no longer lists this GPU")
            )
            events += [Event(now_us, kind, health.subject, SOURCE, detail=detail) for kind, detail in changes]
        return events + [event for card in cards.values() if (event := self._xid(card, now_us))]

    def _xid(self, card: GpuReading, now_us: int) -> Event | None:
        code, before = card.values.get(XID), self._xids[card.subject.gpu_uuid]
        if code is None or code == before or not 0 <= code <= MAX_XID:
            return None
        self._xids[card.subject.gpu_uuid] = code
        detail = f"DCGM's gauge of the last Xid changed to {code:.0f}"
        return Event(now_us, EventKind.XID, card.subject, SOURCE, int(code), detail) if code else None
