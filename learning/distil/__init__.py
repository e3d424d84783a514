"""Teaches a student a task's answers to unlabelled events, and finds where it may answer by itself."""
