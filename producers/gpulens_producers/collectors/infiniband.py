"""InfiniBand and RoCE ports, from /sys/class/infiniband. Their RDMA traffic bypasses /proc/net/dev."""

from collections.abc import Mapping

from gpulens_producers.collectors.base import Reading, Unavailable
from gpulens_producers.collectors.counters import Counters
from gpulens_producers.collectors.system import System, entries, known, number, read_optional

_WORD_BYTES = 4
# Each counter's width in bits. They stop at their maximum, where they would give a rate of zero for ever.
_ERROR_BITS = {
    "symbol_error": 16,
    "link_error_recovery": 8,
    "link_downed": 8,
    "port_rcv_errors": 16,
    "port_xmit_discards": 16,
}
_BITS = {"port_rcv_data": 32, "port_xmit_data": 32, "port_xmit_wait": 32, **_ERROR_BITS}
_WIDE_MAXIMUM = 2**64 - 1  # of cards that extend them


class InfinibandCollector:
    name = "infiniband"

    def __init__(self, system: System) -> None:
        self._folder = f"{system.sys}/class/infiniband"
        self._counters = Counters(system.clock)

    def collect(self, now_us: int) -> Reading:
        ports = [
            f"{self._folder}/{card}/ports/{port}/counters"
            for card in entries(self._folder)
            for port in entries(f"{self._folder}/{card}/ports")
        ]
        counts = {
            port: parse_port({name: read_optional(f"{port}/{name}") for name in _BITS}) for port in ports
        }
        if not any(counts.values()):
            raise Unavailable("this node has no InfiniBand port with counters")
        rise = self._counters.advance(counts)
        return Reading(
            known(
                ib_rx_bytes_per_s=rise.per_s("port_rcv_data", unit=_WORD_BYTES),
                ib_tx_bytes_per_s=rise.per_s("port_xmit_data", unit=_WORD_BYTES),
                ib_wait_ticks_per_s=rise.per_s("port_xmit_wait"),
                ib_errors_per_s=rise.per_s(*_ERROR_BITS),
            )
        )


def parse_port(files: Mapping[str, str]) -> dict[str, int | None]:
    """A port's counters. One that it lacks is left out, and a saturated one is None."""
    return {
        name: None if count in (2 ** _BITS[name] - 1, _WIDE_MAXIMUM) else count
        for name, text in files.items()
        if (count := number(text)) is not None
    }
