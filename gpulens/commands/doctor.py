"""`gpulens doctor`."""

from gpulens import options
from gpulens_core.settings import load_settings


def doctor(
    json: options.Json = False,
    store: options.Store = None,
    kafka: options.Kafka = None,
    config: options.Config = None,
) -> None:
    """Check what this node's collectors can read, the broker and the store, and say how to fix each."""
    from gpulens.checkup import checkup, checkup_text

    report = checkup(load_settings(config, {"store": store, "kafka.bootstrap": kafka}))
    if json:
        options.print_json(report)
    else:
        print(checkup_text(report))
