"""The page that analyzes a log."""
