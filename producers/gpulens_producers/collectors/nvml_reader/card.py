"""An open GPU with its MIG slices."""

from functools import partial

import pynvml

from gpulens_producers.collectors.nvml_reader import device, queries
from gpulens_producers.collectors.nvml_reader.calls import CallFailed, Poll
from gpulens_producers.collectors.nvml_reader.device import Device
from gpulens_producers.collectors.nvml_reader.protocol import DeviceSample, Identity
from gpulens_producers.collectors.nvml_reader.queries import Target

SLICE_LISTING_S = 5.0


class Card:
    def __init__(self, identity: Identity, target: Target) -> None:
        self._target = target
        self._mig_mode = device.poll_for(queries.MIG_MODE, target)
        self._split = False
        self._gpu = device.whole_gpu(identity, target)
        self._slices: dict[str, Device] = {}
        self._slice_listing = Poll(SLICE_LISTING_S, [self._find_slices])
        self._energy_j = 0.0
        self._wiring = Poll(queries.RARE_S, [partial(queries.nvlink_ends, target)])
        self.nvlinks: tuple[str, ...] | None = None

    def read(self, now_s: float) -> list[DeviceSample]:
        sample = self._read_gpu(now_s)
        energy_j = sample["values"].get("energy_j", self._energy_j)
        was_reset, self._energy_j = energy_j < self._energy_j, energy_j
        if was_reset:  # error counts from before must not be repeated after it
            self.expire()
            sample = self._read_gpu(now_s)
        self.nvlinks = self._wiring.value(now_s)
        return [sample, *self._read_slices(now_s)] if self._split else [sample]

    def expire(self) -> None:
        self._mig_mode.expire()
        self._wiring.expire()
        self._gpu.expire()

    def notes(self) -> list[str]:
        missing = {"mig_enabled": self._mig_mode.problem} | self._gpu.missing()
        missing["MIG slices"] = self._slice_listing.problem
        missing["NVLink peers"] = self._wiring.problem
        for piece in self._slices.values():
            missing |= {f"{name} of slices": why for name, why in piece.missing().items()}
        reasons = dict.fromkeys(why for why in missing.values() if why)
        return [f"{why}: {', '.join(name for name in missing if missing[name] == why)}" for why in reasons]

    def close(self) -> None:
        for each in (self._gpu, *self._slices.values()):
            each.close()
        self._slices = {}
        self._slice_listing.expire()

    def _read_gpu(self, now_s: float) -> DeviceSample:
        mode = self._mig_mode.value(now_s) or {}
        if mode and bool(mode["mig_enabled"]) != self._split:
            # What is supported changes with the mode, so everything is asked afresh.
            self.close()
            self._split = not self._split
            kind = device.split_gpu if self._split else device.whole_gpu
            self._gpu = kind(self._gpu.identity, self._target)
        sample = self._gpu.read(now_s)
        sample["values"].update(mode)
        return sample

    def _read_slices(self, now_s: float) -> list[DeviceSample]:
        self._slice_listing.value(now_s)
        samples = []
        for piece in self._slices.values():
            try:
                samples.append(piece.read(now_s))
            except CallFailed:  # destroyed since it was listed
                self._slice_listing.expire()
        return samples

    def _find_slices(self) -> None:
        found = {}
        for slot in range(self._target.get("MaxMigDeviceCount")):
            try:
                target = Target(self._target.call, self._target.get("MigDeviceHandleByIndex", slot))
                identity = device.identify(target, is_slice=True)
            except CallFailed as error:
                if error.code == pynvml.NVML_ERROR_NOT_FOUND:  # an empty slot
                    continue
                raise
            piece = self._slices.get(identity["uuid"]) or device.mig_slice(identity, target, self._target)
            piece.target.handle = target.handle
            found[identity["uuid"]] = piece
        for uuid in self._slices.keys() - found.keys():
            self._slices[uuid].close()
        self._slices = found
