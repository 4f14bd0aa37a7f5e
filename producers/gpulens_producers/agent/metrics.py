"""What the agent tells Prometheus: see docs/monitoring.md."""

from gpulens_core.monitoring import Counter, Gauge

SAMPLES = Counter("gpulens_agent_samples_total", "Samples taken, of GPUs, the host and jobs.")
DROPPED = Counter("gpulens_agent_dropped_samples_total", "Samples that will never be sent.")
SENT = Counter("gpulens_agent_sent_messages_total", "Messages that the broker acknowledged.")
SEND_FAILURES = Counter("gpulens_agent_send_failures_total", "Tries to send that must be made again.")
SPOOL_MESSAGES = Gauge("gpulens_agent_spool_messages", "Unsent messages, on disk or in memory.")
SPOOL_BYTES = Gauge("gpulens_agent_spool_bytes", "The room that unsent messages take.")
SPOOL_MAX_BYTES = Gauge("gpulens_agent_spool_max_bytes", "The room beyond which samples are dropped.")
COLLECTOR_STATE = Gauge(
    "gpulens_agent_collector_state", "1 for the state that a collector is in.", "collector", "state"
)
