"""The one table of metrics. Schemas, range checks, readers and the reference page derive from it."""

from gpulens_core.metrics.cgroup import CGROUP_METRICS
from gpulens_core.metrics.gpu import GPU_METRICS
from gpulens_core.metrics.host import HOST_METRICS

METRICS = {"gpu_samples": GPU_METRICS, "host_samples": HOST_METRICS, "cgroup_samples": CGROUP_METRICS}
