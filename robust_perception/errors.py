"""The exception type for invalid user input."""


class InputError(ValueError):
    """Invalid input. The message names the cause and the remedy."""
