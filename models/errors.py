"""The error that the command line shows as a plain message."""


class InputError(Exception):
    """A user's file, folder or option cannot be used. The message says why, and what to do."""
