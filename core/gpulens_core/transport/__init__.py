"""How messages travel: through Kafka, or through a bounded queue inside one process."""
