"""The errors that the command line prints as one line."""


class UserError(ValueError):
    """A mistake in a file, a flag or a setting. The message names it and the fix."""


class RunStopped(RuntimeError):
    """Training cannot usefully go on. The message says why and what to change."""
