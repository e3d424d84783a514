"""Learns from labelled events."""
