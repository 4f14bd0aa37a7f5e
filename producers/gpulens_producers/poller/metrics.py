"""What the poller tells Prometheus: see docs/monitoring.md."""

from gpulens_core.monitoring import Counter, Gauge

SURVEYS = Counter("gpulens_poller_surveys_total", "Times that the scheduler was asked.", "outcome")
LAST_SURVEY = Gauge("gpulens_poller_last_survey_timestamp_seconds", "When the scheduler last answered.")
JOBS = Gauge("gpulens_poller_jobs", "Unfinished jobs in the last answer.", "state")
SENT = Counter("gpulens_poller_sent_messages_total", "Messages that the broker acknowledged.")
SEND_FAILURES = Counter("gpulens_poller_send_failures_total", "Tries to send that failed.")
