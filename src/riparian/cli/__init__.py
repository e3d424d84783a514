"""The `riparian` command.

Each command imports the engine and other slow modules inside its function, so that `--help` answers at once.
"""
