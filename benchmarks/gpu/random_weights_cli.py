"""Runs the `riparian` command with random weights in place of its checkpoint's."""

from unittest import mock

from real_shapes import RandomWeights  # This file runs as a script, so its own folder is on the path.

from riparian.cli.app import main

if __name__ == "__main__":
    with mock.patch("riparian.engine.models.decoder.Weights", lambda checkpoint: RandomWeights()):
        main()
