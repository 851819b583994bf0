"""Counts, durations and sizes in bytes, as text for people to read."""

from decimal import ROUND_CEILING, Context


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def percentage(fraction: float) -> str:
    """Write a rate with no more digits than it needs, and with no exponent."""
    return f"{100 * fraction:.10f}".rstrip("0").rstrip(".") + "%"


def rounded_up(threshold: float, digits: int = 5) -> str:
    """Write a threshold that lies just above a stranger's score. Rounded to the nearest value, it
    would let in every stranger with that score."""
    rounded = Context(prec=digits, rounding=ROUND_CEILING).create_decimal(str(threshold))
    return f"{float(rounded):.{digits}g}"


def time_unit(seconds: float) -> tuple[str, int]:
    """Return the unit that suits this much time, and the seconds in it."""
    return ("s", 1) if seconds < 120 else ("min", 60) if seconds < 7200 else ("h", 3600)


def duration(seconds: float) -> str:
    unit, seconds_each = time_unit(seconds)
    return f"{seconds / seconds_each:,.1f}\N{NO-BREAK SPACE}{unit}"


def in_units(size: float) -> str:
    unit, scale = next(
        (pair for pair in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)) if size >= pair[1]), ("kB", 1e3)
    )
    return f"{size / scale:.1f} {unit}"
