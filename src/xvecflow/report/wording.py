"""Quantities as the page words them."""


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def time_unit(seconds: float) -> tuple[str, int]:
    """Return the unit that suits this much time, and the seconds in it."""
    return ("s", 1) if seconds < 120 else ("min", 60) if seconds < 7200 else ("h", 3600)


def duration(seconds: float) -> str:
    unit, seconds_each = time_unit(seconds)
    return f"{seconds / seconds_each:,.1f}\N{NO-BREAK SPACE}{unit}"
