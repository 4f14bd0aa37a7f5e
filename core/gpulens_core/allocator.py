"""Settings for Polars' allocator, which it reads from the environment when it is imported."""

import os
from collections.abc import MutableMapping

_POLARS_DEFAULTS = "dirty_decay_ms:500,muzzy_decay_ms:1000"


def reuse_memory(environ: MutableMapping[str, str]) -> None:
    """Fresh pages cost more than the work done in them: keep freed ones for seconds, and share them."""
    arenas = max(1, (os.cpu_count() or 1) // 4)
    ours = f"narenas:{arenas},dirty_decay_ms:5000,muzzy_decay_ms:0,oversize_threshold:0"
    # A parent that imported Polars has left its defaults there. What a user set comes last, and wins.
    theirs = environ.get("_RJEM_MALLOC_CONF", "").replace(_POLARS_DEFAULTS, "").split(",")
    environ["_RJEM_MALLOC_CONF"] = ",".join([ours, *filter(None, theirs)])
