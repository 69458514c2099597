"""The failures that are reported as one message, without a traceback."""


class InputError(ValueError):
    """The config, the data or a command's arguments are wrong. The message says how to mend them."""


class ForecastError(RuntimeError):
    """The model gave numbers that must not be used."""
