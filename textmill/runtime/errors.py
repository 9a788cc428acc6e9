"""The failures that textmill explains in plain words instead of a traceback."""


class TextmillError(Exception):
    """Something went wrong that is not the user's input. The CLI exits with 1."""


class UnavailableError(TextmillError):
    """A cluster's server didn't answer, or failed. Asking again may help."""


class UserError(TextmillError):
    """A mistake in the config, data or arguments. The CLI exits with 2.

    The message names the cause, the place and the cure.
    """


class HardwareError(UserError):
    """This machine lacks what the config asks for. Unlike other mistakes it is worth a retry, on another node."""
