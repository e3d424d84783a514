"""Puts a number before a noun, in the singular or the plural."""


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """Returns a phrase such as "1 event" or "2,000 events". The words may go on, as in "decision agrees"."""
    return f"{count:,} {singular if count == 1 else plural or f'{singular}s'}"
