"""Where a period's GPU time went, from the store's tables. docs/report.md gives the definitions."""
