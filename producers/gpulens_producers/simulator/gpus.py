"""H100s: power, clocks, heat and memory. docs/simulator.md says which recording each figure came from."""

import math

import numpy as np

from gpulens_core.metrics.clock_reasons import ClockReason
from gpulens_core.metrics.model import MIB
from gpulens_producers.simulator.activity import Activity
from gpulens_producers.simulator.arrays import Columns, Drift, Floats
from gpulens_producers.simulator.causes import Levels
from gpulens_producers.simulator.jobs import Jobs
from gpulens_producers.simulator.layout import Layout
from gpulens_producers.simulator.phases import Phases
from gpulens_producers.simulator.scenario import GPUS_PER_NODE, Scenario

MAX_CLOCK_MHZ = 1980.0
IDLE_CLOCK_MHZ = 345.0
CLOCK_STEP_MHZ = 15.0
POWER_LIMIT_W = 700.0
IDLE_W = 71.0
CONTEXT_W = 120.0  # with a process attached and no kernel running
SPINNING_W = 30.0  # added by a collective that waits for a peer
STALL_EXPONENT = 0.7  # kernels that stall take longer, and their power falls by less than their pace
MEMORY_CLOCK_MHZ = 2619.0
POWER_EXPONENT = 2.4  # of the clock, since voltage falls with it

MAX_OPERATING_C = 87.0
INLET_C = 29.0
DAILY_SWING_C = 2.0  # either way; the room is warmest at 15:00 UTC
DIE_C_PER_W = 0.023  # the die follows power within a sample; the heat sink takes its time
SINK_C_PER_W = np.array([0.040, 0.020, 0.027, 0.038, 0.039, 0.021, 0.039, 0.023])  # by place on the board
SINK_J_PER_C = 16 / 0.040
WORN_SINK_C_PER_W = 0.054  # a cooler decays no further: it would begin to throttle

MEMORY_BYTES = 81_559.0 * MIB
USABLE_BYTES = MEMORY_BYTES - 479 * MIB
CONTEXT_BYTES = 530.0 * MIB
SEGMENT_BYTES = 20.0 * MIB  # a caching allocator grows by whole segments
GUEST_BYTES = 18_000.0 * MIB

_BRAKE = int(ClockReason.HW_POWER_BRAKE_SLOWDOWN | ClockReason.HW_SLOWDOWN)
_CONSTANTS: Columns = {
    "memory_total_bytes": MEMORY_BYTES,
    "temperature_limit_c": MAX_OPERATING_C,
    "sm_clock_max_mhz": MAX_CLOCK_MHZ,
    "power_limit_w": POWER_LIMIT_W,
    "pcie_generation_max": 5,
    "pcie_lanes_max": 16,
    "nvlink_up_count": 18,
    "remap_failed": 0,
}


class Gpus:
    def __init__(
        self, scenario: Scenario, layout: Layout, jobs: Jobs, rng: np.random.Generator, samples: int
    ) -> None:
        interval_s, self._profiling = scenario.interval_s, scenario.profiling
        self._nodes = layout.nodes
        self._jobs = jobs
        self._rng = rng
        self._interval_s = interval_s
        count = len(layout.identities)
        self._silicon = rng.normal(1, 0.015, count)  # some chips draw more for the same work
        self._sink_c_per_w = SINK_C_PER_W[np.arange(count) % GPUS_PER_NODE] * rng.normal(1, 0.04, count)
        self._room = Drift(rng, len(self._nodes), 1800, interval_s * samples)
        self._sink_c = self._sink_c_per_w * np.minimum(
            CONTEXT_W + (jobs.traits["demand_w"] - CONTEXT_W) * jobs.traits["duty"] * jobs.held, POWER_LIMIT_W
        )  # above the inlet
        self._speed = np.ones(count)  # the clock under load, against the highest
        self._sound_speed = np.ones(count)  # what it would be with no fault
        self._energy_j = rng.uniform(1e7, 3e8, count)
        self._leaked_bytes = np.zeros(count)
        self.out_of_memory = np.zeros(count, dtype=bool)
        self.flagged = np.zeros((samples, count), dtype=bool)  # as slowed by heat or the brake

    def kernel_time(self, levels: Levels) -> Floats:
        speed = np.minimum(self._speed, 1 / _clock_divisor(levels))
        return (1 + levels["second_tenant"]) * self._stalls(levels) / speed

    def sound_kernel_time(self) -> Floats:
        return 1 / self._sound_speed

    def step(self, now_us: int, phases: Phases, activity: Activity, levels: Levels) -> Columns:
        shared, stalls = levels["second_tenant"] > 0, self._stalls(levels)
        # A second tenant fills whatever time the owner leaves.
        busy_now = np.maximum(activity.busy_now, shared)
        busy_second = np.maximum(activity.busy_second, shared)
        busy_interval = np.maximum(activity.busy_interval, shared)
        useful = np.maximum(activity.useful, shared)
        tenants = phases.attached + shared.astype(float)
        return {
            **_CONSTANTS,
            **self._physics(self._inlet_c(now_us), phases, busy_now, busy_second, useful, stalls, levels),
            **self._counters(phases, busy_now, busy_interval, useful, stalls, levels),
            **self._memory(phases, levels),
            "process_count": tenants,
            "tenant_count": tenants,
            "busy_tenant_count": (activity.busy_second > 0) + shared.astype(float),
        }

    def _stalls(self, levels: Levels) -> Floats:
        """How many times longer kernels take at the same clock."""
        memory = self._jobs.traits["dram_active"] * np.maximum(levels["memory_clock"] - 1, 0)
        stalls: Floats = np.maximum(levels["slow_kernels"] + levels["slow_node"], 1) + memory
        return stalls

    def _inlet_c(self, now_us: int) -> Floats:
        daily_c = DAILY_SWING_C * math.cos(math.tau * (now_us / 3.6e9 - 15) / 24)
        return INLET_C + daily_c + 0.8 * self._nodes.spread(self._room.step())

    def _physics(
        self,
        inlet_c: Floats,
        phases: Phases,
        busy_now: Floats,
        busy: Floats,
        useful: Floats,
        stalls: Floats,
        levels: Levels,
    ) -> Columns:
        """The card runs at the highest clock that its power limit, its heat, the brake and a lock allow."""
        held, noise = phases.attached, self._rng.standard_normal((4, *busy.shape), dtype=np.float32)
        base_w = np.where(held, CONTEXT_W, IDLE_W) * self._silicon
        sound_w = (self._jobs.traits["demand_w"] - CONTEXT_W) * self._silicon
        sound_w = sound_w * phases.intensity * (1 + 0.035 * noise[0])
        work_w = sound_w * (np.maximum(levels["excess_power"], 1) / stalls**STALL_EXPONENT)
        hung_w = levels["deadlock"] + levels["stuck_rank"]
        demand_w = useful * work_w + (1 - useful) * np.where(hung_w > 0, hung_w, SPINNING_W)
        sensor_gain, divisor = np.maximum(levels["power_sensor"], 1), _clock_divisor(levels)
        braked_w = demand_w / divisor**POWER_EXPONENT
        allowed_w = POWER_LIMIT_W - 8 - base_w + 3 * noise[1]
        capped_w = allowed_w / sensor_gain
        wanted_w = np.minimum(braked_w, capped_w)
        kernel_w, temperature_c = self._heat(inlet_c, wanted_w, busy, base_w, 0.4 * noise[2], levels)

        speed = np.maximum((kernel_w / demand_w) ** (1 / POWER_EXPONENT), IDLE_CLOCK_MHZ / MAX_CLOCK_MHZ)
        self._speed = speed.sum(axis=0) / len(speed)
        sound_power = np.minimum(allowed_w / sound_w, 1).sum(axis=0) / len(speed)
        self._sound_speed = sound_power ** (1 / POWER_EXPONENT)
        loaded, braked = busy_now > 0, levels["power_brake"] + levels["rack_brake"] > 0
        clock_mhz = MAX_CLOCK_MHZ * np.where(loaded, speed, 1 / divisor)
        hot = loaded & (kernel_w < wanted_w)
        self.flagged = hot | braked
        power_w = base_w + busy * kernel_w * sensor_gain + 0.2 * noise[3]
        energy_j = self._energy_j + np.cumsum(power_w, axis=0) * self._interval_s
        self._energy_j = energy_j[-1]
        core_c = np.round(temperature_c + 1.3 * busy * noise[3] * ~hot)
        return {
            "temperature_c": core_c,
            "memory_temperature_c": np.round(0.8 * temperature_c + 13),
            "thermal_margin_c": MAX_OPERATING_C - core_c,
            "sm_clock_mhz": np.where(
                held, CLOCK_STEP_MHZ * np.round(clock_mhz / CLOCK_STEP_MHZ), IDLE_CLOCK_MHZ
            ),
            "memory_clock_mhz": np.round(MEMORY_CLOCK_MHZ / np.maximum(levels["memory_clock"], 1)),
            "clock_reasons": (
                int(ClockReason.GPU_IDLE) * ~held
                + int(ClockReason.APPLICATIONS_CLOCKS_SETTING) * (levels["locked_clock"] > 0)
                + _BRAKE * braked
                + int(ClockReason.SW_POWER_CAP) * (loaded & ~hot & (capped_w < braked_w))
                + int(ClockReason.SW_THERMAL_SLOWDOWN) * hot
            ).astype(float),
            "power_w": power_w.round(3),
            "energy_j": energy_j.round(3),
        }

    def _heat(
        self, inlet_c: Floats, wanted_w: Floats, busy: Floats, base_w: Floats, error_c: Floats, levels: Levels
    ) -> tuple[Floats, Floats]:
        """The power that kernels may draw, and the temperature that follows. Only this loops over time."""
        worn_c_per_w = np.minimum(self._sink_c_per_w + levels["cooling_decay"], WORN_SINK_C_PER_W)
        sink_c_per_w = np.maximum(worn_c_per_w, levels["cooling"] - DIE_C_PER_W)
        kept = np.exp(-self._interval_s / (sink_c_per_w * SINK_J_PER_C))
        gain_c_per_w = (1 - kept) * sink_c_per_w
        # Solved for the temperature at the end of the interval, so that it is stable at any interval.
        rise_c_per_w = DIE_C_PER_W + gain_c_per_w
        room_c = MAX_OPERATING_C + error_c - inlet_c - rise_c_per_w * base_w
        kernel_c_per_w = rise_c_per_w * np.maximum(busy, 1e-3)
        kernel_w, temperature_c = np.empty_like(busy), np.empty_like(busy)
        for sample in range(len(busy)):
            left_c = kept * self._sink_c
            allowed_w = np.maximum((room_c[sample] - left_c) / kernel_c_per_w[sample], 1)
            kernel_w[sample] = np.minimum(wanted_w[sample], allowed_w)
            heat_w = base_w + busy[sample] * kernel_w[sample]
            self._sink_c = left_c + gain_c_per_w * heat_w
            temperature_c[sample] = self._sink_c + DIE_C_PER_W * heat_w
        return kernel_w, inlet_c + temperature_c

    def _counters(
        self, phases: Phases, busy_now: Floats, busy: Floats, useful: Floats, stalls: Floats, levels: Levels
    ) -> Columns:
        traits, active = self._jobs.traits, useful * phases.intensity
        pace = self._speed / stalls
        # Of the bandwidth that the memory's clock leaves.
        dram = 100 * traits["dram_active"] * pace * np.maximum(levels["memory_clock"], 1)
        columns: Columns = {
            "utilization_pct": np.round(100 * busy_now),
            "memory_busy_pct": np.minimum(np.round(1.3 * dram * busy_now * active), 100),
        }
        if not self._profiling:
            return columns
        work = busy * active * (1 + 0.05 * self._rng.standard_normal(busy.shape))
        sm_active = np.minimum(100 * traits["sm_active"] * work + 8 * busy * (1 - useful), 100).round(1)
        moved = work * pace
        exchanged = moved * phases.in_step
        nvlink = np.round(exchanged * traits["nvlink_bytes_per_s"])
        pcie = 7e5 + exchanged * traits["fabric_bytes_per_s"]
        return columns | {
            "sm_active_pct": sm_active,
            "sm_occupancy_pct": (0.3 * sm_active).round(1),
            "tensor_active_pct": (100 * traits["tensor_active"] / stalls * work).round(1),
            "dram_active_pct": np.minimum(dram * work, 100).round(1),
            "pcie_rx_bytes_per_s": np.round(
                pcie + moved * (3e7 + 8 * traits["read_bytes_per_s"]) + 8e8 * phases.loading
            ),
            "pcie_tx_bytes_per_s": np.round(pcie + moved * 1e7 + 4e8 * (phases.saving & (useful > 0))),
            "nvlink_rx_bytes_per_s": nvlink,
            "nvlink_tx_bytes_per_s": nvlink,
        }

    def _memory(self, phases: Phases, levels: Levels) -> Columns:
        held = phases.attached
        growth = levels["gpu_leak"] * USABLE_BYTES * self._interval_s * phases.in_step
        leaked = self._leaked_bytes * held + np.cumsum(growth, axis=0)
        self._leaked_bytes = leaked[-1]
        pool = phases.loaded * self._jobs.traits["memory_share"] * USABLE_BYTES
        wanted = SEGMENT_BYTES * np.floor((pool + leaked) / SEGMENT_BYTES) + CONTEXT_BYTES * held
        wanted += GUEST_BYTES * (levels["second_tenant"] > 0)
        self.out_of_memory = wanted[-1] > USABLE_BYTES - SEGMENT_BYTES
        used = wanted.clip(3 * MIB, USABLE_BYTES - SEGMENT_BYTES)
        return {"memory_used_bytes": used, "memory_free_bytes": USABLE_BYTES - used}


def _clock_divisor(levels: Levels) -> Floats:
    divisor: Floats = np.maximum(levels["power_brake"] + levels["rack_brake"] + levels["locked_clock"], 1)
    return divisor
