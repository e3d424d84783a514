"""Answers with the head that a checkpoint for sequence classification was trained with."""
