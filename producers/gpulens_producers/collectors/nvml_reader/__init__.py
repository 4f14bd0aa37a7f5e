"""The small process that talks to the NVIDIA driver. To stay small it imports nothing else of gpulens."""
