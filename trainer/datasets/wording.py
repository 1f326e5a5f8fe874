"""Lists in messages, cut short where they would run on."""

from collections.abc import Iterable


def listed(items: Iterable[object], most: int = 8, separator: str = ", ") -> str:
    texts = [str(item) for item in items]
    return separator.join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def row_list(numbers: Iterable[int]) -> str:
    numbers = list(numbers)
    return f"row{'s' * (len(numbers) != 1)} {listed(numbers)}"
