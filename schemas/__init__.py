"""The types that users write and read: task, event and decision."""
