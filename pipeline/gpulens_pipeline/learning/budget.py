"""The cap on anomalies that notify: a bucket of credit that fills with the GPU time that is watched."""

import msgspec
import polars as pl

from gpulens_core.records import EPOCH_MS
from gpulens_core.settings.anomaly import Anomaly
from gpulens_detectors.anomaly import OVER_BUDGET, TOGETHER_S

_GPU_S_PER_1000_DAYS = 1000 * 86_400
_REMEMBERED = 256


class Budget(msgspec.Struct):
    """One partition's. Debt is in whole GPU-seconds, which add up alike however batches are cut."""

    debt_s: int = 0
    paid: dict[str, int] = {}  # the latest incidents that were paid for, with their times in milliseconds

    def spend(
        self, opened: pl.DataFrame, watched: pl.DataFrame, settings: Anomaly, partitions: int
    ) -> list[str | None]:
        """What each episode that has just opened is to share: its own text, or OVER_BUDGET.

        Both frames are in order of `closed_seq`. `watched` has the running total `watched_s`.
        """
        price_s = round(_GPU_S_PER_1000_DAYS / settings.budget_per_1000_gpu_days)
        credit_s = max(settings.burst / partitions, 1) * price_s
        shared: list[str | None] = []
        earned_s = 0
        for episode in opened.join_asof(watched, on="closed_seq").iter_rows(named=True):
            self.debt_s = max(self.debt_s - (episode["watched_s"] - earned_s), 0)
            earned_s = episode["watched_s"]
            # An episode that the cluster stage will add to an open incident makes no new finding.
            incidents = {
                f"run {episode['cluster']}/{episode['run_id'] or episode['node']}": (
                    episode["opened_at"] % EPOCH_MS,
                    settings.clear_s,
                ),
                f"sign {episode['cluster']}/{episode['shared']}": (episode["start_us"] // 1000, TOGETHER_S),
            }
            joins = any(
                key in self.paid and abs(now_ms - self.paid[key]) <= span_s * 1000
                for key, (now_ms, span_s) in incidents.items()
            )
            affordable = self.debt_s + price_s <= credit_s
            if affordable and not joins:
                self.debt_s += price_s
                older = [(key, ms) for key, ms in self.paid.items() if key not in incidents][-_REMEMBERED:]
                self.paid = dict(older) | {key: now_ms for key, (now_ms, _) in incidents.items()}
            shared.append(episode["shared"] if joins or affordable else OVER_BUDGET)
        self.debt_s = max(self.debt_s - (watched["watched_s"][-1] - earned_s), 0)
        return shared
