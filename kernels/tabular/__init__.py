"""The loops over a key's history and over boosted trees, in C. _native.pyi describes them."""
