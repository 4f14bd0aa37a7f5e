"""`gpulens replay`: stored samples through the engine again, and what that changes."""
