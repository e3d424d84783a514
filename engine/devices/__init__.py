"""Chooses, opens and checks the back end that a model runs on."""
