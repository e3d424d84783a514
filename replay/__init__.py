"""Offline work on streams: record, replay, compare, evaluate, fit and explain."""
