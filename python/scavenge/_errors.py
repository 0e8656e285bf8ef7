"""The package's exceptions."""


class ScavengeError(Exception):
    """A mistake or a fault, with its cause and remedy."""


class TaskFailed(ScavengeError):
    """A call's process crashed, timed out or could not start."""


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that was raised on a worker."""
