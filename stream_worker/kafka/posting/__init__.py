"""Puts records that came over HTTP on an input topic, and finds their decisions, whichever worker makes them."""
