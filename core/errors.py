"""The one exception that users are meant to see."""


class MidspanError(Exception):
    """A problem that the user can mend. Its message is one line that says how."""
