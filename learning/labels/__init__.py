"""Reads labels, and joins them to their events."""
