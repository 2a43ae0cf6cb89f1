"""The exceptions that users are meant to see."""


class MidspanError(Exception):
    """A problem that the user can mend. Its message is one line that says how."""


class BusyError(MidspanError):
    """The queue is full. The same request may succeed a moment later."""


class UnreachableError(MidspanError):
    """The engine has gone away, or is not there yet. Connecting again may mend it."""


class TimedOutError(MidspanError):
    """A server gave no answer in time."""
