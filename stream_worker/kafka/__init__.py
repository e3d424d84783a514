"""Apache Kafka as a transport."""
