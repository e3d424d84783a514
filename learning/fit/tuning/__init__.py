"""Trains an encoder itself on the labels, for `fit --tune`."""
