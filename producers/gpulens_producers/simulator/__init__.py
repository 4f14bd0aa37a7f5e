"""A seeded cluster that reports as agents do. It shares no code or threshold with the detectors."""

from gpulens_producers.simulator.scenario import Fault, Scenario, Submission, Truth
from gpulens_producers.simulator.simulator import Simulator

__all__ = ["Fault", "Scenario", "Simulator", "Submission", "Truth"]
