"""Where the node's GPUs sit, and how well each job sits among them: see docs/gpu-collector.md."""

from gpulens_producers.collectors.topology.collector import TopologyCollector

__all__ = ["TopologyCollector"]
