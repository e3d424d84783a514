"""The ways to fit a question, one in each file. They work on arrays alone, and run no model.

A method returns a `Candidate`, with its held-out probabilities. `fit/selection.py` tries the methods that read one
model, and keeps the best. `fit/fitter.py` then tries those that build on the models' answers: the blend and the trees.
"""
