"""Turns a record's bytes into an event. Nothing here keeps state or needs a model."""
