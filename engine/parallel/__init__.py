"""Tensor parallelism, applied to a model's layers from outside.

Every matrix is split by its outputs, so each sum stays whole on one rank and has the bits that it has without ranks, in
every precision. Ranks only ever copy columns to each other.
"""
