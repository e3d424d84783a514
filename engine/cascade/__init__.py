"""Takes windows through a task's models, from the cheapest to the dearest, and then through its trees."""
