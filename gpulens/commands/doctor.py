"""`gpulens doctor`."""

import time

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
    from gpulens_core.store.layout import Store
    from gpulens_core.store.space import FIX, outlook

    settings = load_settings(config, {"store": store, "kafka.bootstrap": kafka})
    report = checkup(settings)
    if report.store.state == "ok":
        seen = outlook(Store.open(settings.store), settings.housekeeping, time.time())
        report.store.detail = f"{report.store.detail}\n{seen}"
        if seen.is_short:
            report.store.state, report.store.fix = "failed", FIX
    if json:
        options.print_json(report)
    else:
        print(checkup_text(report))
