"""The agent: it samples one node and sends what it finds. See docs/agent.md."""

from gpulens_producers.agent.loop import run_agent

__all__ = ["run_agent"]
