"""The ways to fit a task to labelled events, and the choice among them."""
