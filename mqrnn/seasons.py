"""The lengths of the calendar's cycles, in steps."""

DAY = 86_400


def natural_seasons(step_seconds: float) -> list[int]:
    """The day, week and year. A year of days or weeks is 52 weeks, which keeps the weekday."""
    days = (1, 7) if step_seconds < DAY else (7, 364) if step_seconds < 28 * DAY else (365.25,)
    lengths = [cycle * DAY / step_seconds for cycle in days]
    return [round(length) for length in lengths if round(length) >= 2 and abs(length - round(length)) < 0.01]
