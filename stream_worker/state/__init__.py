"""What a stream remembers of its keys: windows, histories, the facts over those, and triggers."""
