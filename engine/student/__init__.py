"""A student is a tiny model that has learnt a task's answers. It reads words and their pairs, and has no attention."""
