"""What `riparian fit` learns beside a model: its file, and the blends and trees that it holds."""
