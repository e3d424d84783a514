"""The tables and pages that show the results of `learning/` and `replay/`."""
