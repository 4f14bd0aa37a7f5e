"""The `jobs` table: what schedulers say of each run, what it used, and what its findings cost."""
