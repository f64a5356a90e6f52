"""Formatting times for messages."""

from collections.abc import Iterable

MAX_LISTED_ITEMS = 8


def format_time(seconds: float) -> str:
    """Format as 0:07.5 or 1:02:03.0."""
    minutes, tenths = divmod(round(10 * max(seconds, 0)), 600)
    return f"{f'{minutes // 60}:{minutes % 60:02}' if minutes >= 60 else minutes}:{tenths / 10:04.1f}"


def format_list(items: Iterable[str]) -> str:
    texts = list(items)
    more = f", and {len(texts) - MAX_LISTED_ITEMS} more" if len(texts) > MAX_LISTED_ITEMS else ""
    return ", ".join(texts[:MAX_LISTED_ITEMS]) + more
