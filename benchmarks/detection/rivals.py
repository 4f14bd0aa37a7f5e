"""Every set of rules, at each period of scraping, over the same samples."""

from collections.abc import Mapping

import polars as pl

from .alertmanager import alarms_of
from .prometheus import Prometheus
from .rules import SCRAPE_S, RuleSets, rule_sets
from .scoring import Alarm

Scrapes = dict[int, RuleSets]  # by the seconds between evaluations


def scrapes_for(interval_s: int) -> Scrapes:
    """As often as gpulens samples, so that faster sampling is no advantage, and as often as is usual."""
    return {period_s: rule_sets(period_s) for period_s in (interval_s, SCRAPE_S)}


def contestant(rule_set: str, period_s: int) -> str:
    return f"{rule_set}, every {period_s} s"


def without_silence(scrapes: Scrapes) -> Scrapes:
    """For logs, where the end of a file is no gap."""
    return {
        period_s: {
            name: tuple(rule for rule in rules if rule.signal != "down") for name, rules in sets.items()
        }
        for period_s, sets in scrapes.items()
    }


class Rivals:
    def __init__(self, scrapes: Scrapes, interval_s: int) -> None:
        self._scrapes = scrapes
        self._servers = {
            period_s: Prometheus((rule for rules in sets.values() for rule in rules), period_s, interval_s)
            for period_s, sets in scrapes.items()
        }

    def feed(self, tables: Mapping[str, pl.DataFrame]) -> None:
        for server in self._servers.values():
            server.feed(tables)

    def alarms(self) -> dict[str, list[Alarm]]:
        """Call it once, after the last samples."""
        for server in self._servers.values():
            server.finish()
        return {
            contestant(name, period_s): alarms_of(rules, self._servers[period_s])
            for period_s, sets in self._scrapes.items()
            for name, rules in sets.items()
        }
