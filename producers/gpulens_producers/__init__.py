"""Everything that makes samples: collectors, the agent, log readers and the simulator."""
