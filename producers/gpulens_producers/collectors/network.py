"""Network interfaces and TCP, from /proc/net."""

from gpulens_producers.collectors.base import Reading, Unavailable
from gpulens_producers.collectors.counters import Counters
from gpulens_producers.collectors.system import System, exists, known, read_optional, read_required


class NetworkCollector:
    name = "network"

    def __init__(self, system: System) -> None:
        self._system = system
        self._counters = Counters(system.clock)
        self._listed: set[str] = set()
        self._physical: list[str] = []

    def collect(self, now_us: int) -> Reading:
        lines = split_net_dev(read_required(f"{self._system.proc}/net/dev"))
        if lines.keys() != self._listed:
            self._listed, self._physical = set(lines), list(filter(self._is_physical, lines))
        if not self._physical:
            raise Unavailable(
                "no physical network interface is visible", "In a container, use the host's network."
            )
        retransmits = parse_retransmits(read_optional(f"{self._system.proc}/net/snmp"))
        counts = {name: parse_interface(lines[name]) for name in self._physical}
        rise = self._counters.advance({**counts, "/tcp": {"retransmits": retransmits}})
        return Reading(
            known(
                network_rx_bytes_per_s=rise.per_s("rx_bytes"),
                network_tx_bytes_per_s=rise.per_s("tx_bytes"),
                network_drops_per_s=rise.per_s("drops"),
                tcp_retransmits_per_s=rise.per_s("retransmits"),
            )
        )

    def _is_physical(self, name: str) -> bool:
        """Bonds, bridges and VLANs repeat their ports' bytes, and a cloud's NIC its virtual function's."""
        folder = f"{self._system.sys}/class/net/{name}"
        return exists(f"{folder}/device") and not exists(f"{folder}/master/device")


def split_net_dev(text: str) -> dict[str, str]:
    return {name.strip(): rest for name, _, rest in (line.rpartition(":") for line in text.splitlines()[2:])}


def parse_interface(fields: str) -> dict[str, int]:
    rx_bytes, _, rx_errors, rx_drops, _, _, _, _, tx_bytes, _, tx_errors, tx_drops = fields.split()[:12]
    drops = int(rx_errors) + int(rx_drops) + int(tx_errors) + int(tx_drops)
    return {"rx_bytes": int(rx_bytes), "tx_bytes": int(tx_bytes), "drops": drops}


def parse_retransmits(snmp: str) -> int | None:
    rows = [line.split() for line in snmp.splitlines() if line.startswith("Tcp:")]
    return int(rows[1][rows[0].index("RetransSegs")]) if rows else None
