"""Records streams, replays them, and compares their decisions."""
