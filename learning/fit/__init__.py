"""Fits a task to labelled events. `fitter.py` leads the steps, and each way to fit is a file in `methods/`."""
