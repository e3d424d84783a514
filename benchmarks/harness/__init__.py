"""What the benchmarks share: their data, their timing, a Kafka client, and Markdown tables."""
