"""Takes nodes with hardware faults out of service, and puts them back: see docs/actions.md."""
