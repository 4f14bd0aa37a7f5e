"""What the detectors of a leak share: how long they can afford to watch one."""

import polars as pl

_NOTICE_S = 300  # enough to save a checkpoint
_DELIVERY_S = 50  # for a window to close and its finding to be committed


def due(ramp: str) -> pl.Expr:
    """The ramp has gone on for half a minute, and one more sample would leave too little notice."""
    seconds = pl.col(f"{ramp}_s")
    step_s = seconds / pl.col(f"{ramp}_steps")
    return (seconds >= 30) & (pl.col(f"{ramp}_left_s") <= _NOTICE_S + _DELIVERY_S + step_s)


def unhurried(ramp: str) -> pl.Expr:
    """What would fill the memory within three minutes is an allocation, which stops by itself."""
    return pl.col(f"{ramp}_left_s") >= 180
