"""The failures that are reported as one message, without a traceback."""

import difflib


class InputError(ValueError):
    """The config, the data or a command's arguments are wrong. The message says how to mend them."""


class AmbiguousError(InputError):
    """A file can be read in several ways, and one key of [data] settles which."""

    def __init__(self, cause: str, key: str, choices: list[str]) -> None:
        super().__init__(f"{cause}; under [data], set " + " or ".join(f'{key} = "{choice}"' for choice in choices))
        self.cause, self.key, self.choices = cause, key, choices

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.cause, self.key, self.choices)


class LateDataError(InputError):
    """A scheduled run's data has not arrived. Waiting may mend it."""


class ForecastError(RuntimeError):
    """The model gave numbers that must not be used."""


class ServiceError(RuntimeError):
    """A database or a server that the run needs is down or locked."""


def suggestion(name: str, choices: list[str]) -> str:
    lowered = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(name.lower(), lowered, n=1)
    listed = ", ".join(choices[:30]) + (", …" if len(choices) > 30 else "")
    return f"; did you mean {lowered[close[0]]!r}?" if close else f"; the choices are {listed}"
