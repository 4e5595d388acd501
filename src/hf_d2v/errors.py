"""The errors that the command line prints as one line."""


class UserError(ValueError):
    """A mistake in a file, a flag or a setting. The message names it and the fix."""


class MissingColumn(UserError):
    """The data lacks the inputs, transcripts or labels that were asked for."""


class BadInput(UserError):
    """One recording, image or text that cannot be used. `reason` is the message without its name."""

    def __init__(self, message: str, reason: str | None = None) -> None:
        super().__init__(message)
        self.reason = reason or message


class RunStopped(RuntimeError):
    """Training cannot usefully go on. The message says why and what to change."""
