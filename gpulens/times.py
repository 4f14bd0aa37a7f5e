"""Times and lengths of time, as flags spell them."""

from gpulens_core.times import length, moment, zone

__all__ = ["length", "moment", "zone"]
