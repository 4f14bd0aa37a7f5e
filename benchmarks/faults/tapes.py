"""Simulated messages in files, so that a sender starts without loading the simulator."""

import struct
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpulens_core import wire

TICK_S = 5  # of the simulator's time, in each message


def write_tape(path: Path, messages: list[wire.Message]) -> None:
    path.write_bytes(msgspec.msgpack.encode(messages))


def read_tape(path: Path) -> list[wire.Message]:
    return msgspec.msgpack.decode(path.read_bytes(), type=list[wire.Message])


def shifted(message: wire.Message, seconds: int) -> wire.Message:
    """As if the node's clock were that far ahead."""
    by_us = seconds * 1_000_000
    blocks = [
        replace(block, ts=struct.pack(f"<{block.rows}q", *(ts + by_us for ts in times)))
        for block in message.blocks
        for times in [memoryview(block.ts).cast("q")]
    ]
    events = [replace(event, ts=event.ts + by_us) for event in message.events]
    return replace(message, ts=message.ts + by_us, blocks=blocks, events=events)


def looped(tape: list[wire.Message], tick: int) -> wire.Message:
    """The message at that tick of a tape that is played over and over, while its time goes on."""
    laps, place = divmod(tick, len(tape))
    return shifted(tape[place], laps * len(tape) * TICK_S)
