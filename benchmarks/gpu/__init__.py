"""Benchmarks for a GPU. They use random weights of real shapes, and so need no network."""
