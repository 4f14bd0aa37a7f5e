"""A file per kind of finding: features and events in, symptoms out."""
