"""The `riparian` command. Each command imports the engine only when it runs, so `--help` answers at once."""
