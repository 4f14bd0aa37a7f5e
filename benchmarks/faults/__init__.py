"""Seeded faults against real Kafka, workers and spools, with a checker that shares no code with the store."""
