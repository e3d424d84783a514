"""Sets the thresholds of actions, triggers and escalation from held-out answers."""
