"""Benchmarks of accuracy on labelled data."""
