"""The models of a fleet as plain numbers, in a record for the samples topic and the store."""

import math
from statistics import NormalDist
from typing import Annotated

import msgspec

from gpulens_core import wire
from gpulens_pipeline.learning.model import Relation

VERSION = 1
MOST_MODELS = 64
MOST_BYTES = 2**19

_MOST_COLUMNS = 16
# A GPU's work and surroundings change about hourly, and each change is a chance of a false finding.
_CHANCES_PER_GPU_DAY = 24

Square = Annotated[float, msgspec.Meta(ge=0, le=1e30)]


class Model(msgspec.Struct, frozen=True):
    """One model of GPU, at work or at rest."""

    gpu_model: str
    simulated: bool
    working: bool
    relations: Annotated[list[Relation], msgspec.Meta(min_length=1, max_length=_MOST_COLUMNS)]
    # The squared score of the training rows: its median, and its upper quartile.
    median: Square
    quartile: Square

    def __post_init__(self) -> None:
        if any(len(relation.inputs) > _MOST_COLUMNS for relation in self.relations):
            raise ValueError("a relation has too many inputs")

    def threshold(self, budget_per_1000_gpu_days: float) -> float:
        """The score that healthy GPUs should pass no more often than the budget allows.

        The history's own highest scores may be faults, so the tail is extended from its bulk: that of a
        squared score halves at even steps. The threshold is never below what normal errors would give.
        """
        chance = min(budget_per_1000_gpu_days / 1000 / _CHANCES_PER_GPU_DAY, 0.25)
        extended = self.quartile + max(self.quartile - self.median, 0) * math.log2(0.25 / chance)
        return max(math.sqrt(extended), -NormalDist().inv_cdf(chance / 2 / len(self.relations)))


class _Version(msgspec.Struct):
    version: int


class _Models(msgspec.Struct):
    version: int
    models: Annotated[list[Model], msgspec.Meta(max_length=MOST_MODELS)]


def encode_record(models: list[Model]) -> bytes:
    return wire.encode(wire.Learned(msgspec.msgpack.encode(_Models(VERSION, models))))


def decode_record(data: bytes) -> wire.Learned:
    """Raises MalformedMessage, unless it is a record of models that this release can use."""
    record = wire.decode(data)
    if not isinstance(record, wire.Learned):
        raise wire.MalformedMessage("not a record of learned models")
    models_of(record)
    return record


def models_of(record: wire.Learned) -> list[Model]:
    """Raises MalformedMessage."""
    if len(record.models) > MOST_BYTES:
        raise wire.MalformedMessage(f"{len(record.models)} bytes of models is over the limit of {MOST_BYTES}")
    try:
        if (version := msgspec.msgpack.decode(record.models, type=_Version).version) != VERSION:
            raise wire.MalformedMessage(
                f"the models have version {version}, and this release reads {VERSION}"
            )
        return msgspec.msgpack.decode(record.models, type=_Models).models
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise wire.MalformedMessage(f"bad models: {error}") from error
