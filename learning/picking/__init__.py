"""Chooses the events most worth labelling, for a table or for a page on which a person labels them."""
