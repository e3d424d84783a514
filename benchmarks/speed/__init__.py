"""Benchmarks of rate, latency and memory on a CPU."""
