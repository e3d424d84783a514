"""Exact facts about an event, and the history of its key that they are computed from."""
