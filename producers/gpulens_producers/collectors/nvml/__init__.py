"""NVIDIA GPUs, read through a separate process: see docs/gpu-collector.md."""

from gpulens_producers.collectors.nvml.collector import NvmlCollector

__all__ = ["NvmlCollector"]
