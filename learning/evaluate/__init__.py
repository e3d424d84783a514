"""Measures and explains a task's answers."""
