"""The pipeline from records to decisions, and the transports that feed it."""
