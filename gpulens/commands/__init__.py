"""A file per command. Each imports its heavy parts when it runs, so that the agent stays small."""
