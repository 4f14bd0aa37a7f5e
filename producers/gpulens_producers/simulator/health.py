"""GPUs' error counters and PCIe links."""

import numpy as np

from gpulens_producers.simulator.arrays import Columns, Floats, Mask
from gpulens_producers.simulator.causes import Levels

_WEEK_S = 7 * 86_400
COPY_TIME = 0.02  # of a batch to the GPU over a sound link, against the kernels' time
REPLAYS_PER_S_THAT_HALVE = 500.0  # a link's bandwidth
# Generation and lanes, by how often the bandwidth has been halved.
_LINKS = np.array([(5, 16), (5, 8), (4, 8), (3, 8), (3, 4)], dtype=float)


class Health:
    def __init__(self, count: int, rng: np.random.Generator, interval_s: float) -> None:
        self._rng = rng
        self._interval_s = interval_s
        # Corrected errors and replays. The median card has one of each a week, and a few have some each day.
        self._usual_per_s = rng.lognormal(0, 1.3, (2, count)) / _WEEK_S
        self._counts = rng.poisson(4 * _WEEK_S * self._usual_per_s).astype(float)
        self._remapped_rows = np.zeros(count)

    def copy_delay(self, levels: Levels) -> Floats:
        """What a poor link adds to each cycle, against the kernels' time."""
        slowness = 2.0 ** _halvings(levels) + levels["pcie_replays"] / REPLAYS_PER_S_THAT_HALVE
        delay: Floats = COPY_TIME * (slowness - 1)
        return delay

    def reset(self, gpu: int) -> None:
        self._counts[:, gpu] = 0

    def step(self, attached: Mask, load: Floats, levels: Levels) -> Columns:
        """Errors come only while memory and links are in use."""
        per_s = self._usual_per_s + np.array([levels["corrected_errors"], levels["pcie_replays"]])
        errors = self._rng.poisson(per_s * (load.sum(axis=0) * self._interval_s))
        counts = self._counts[:, None]
        if errors.any():
            so_far = load.cumsum(axis=0)
            counts = counts + np.floor(errors[:, None] * (so_far / np.maximum(so_far[-1], 1e-9)))
            self._counts = counts[:, -1]
        broken = levels["ecc_error"] > 0
        self._remapped_rows = np.maximum(self._remapped_rows, broken)
        generation, lanes = _LINKS[_halvings(levels).astype(int)].T
        return {
            "ecc_corrected_count": counts[0],
            "ecc_uncorrected_count": broken,
            "remapped_uncorrectable_count": self._remapped_rows,
            "remap_pending": broken,
            "pcie_replay_count": counts[1],
            "pcie_generation": np.where(attached, generation, 1),  # an unused link saves power
            "pcie_lanes": lanes,
        }


def _halvings(levels: Levels) -> Floats:
    halvings: Floats = np.log2(np.maximum(levels["pcie_link"], 1)).round()
    return halvings
