"""Every error that Acclimate raises on purpose. Each message names the cause and the fix."""


class AcclimateError(Exception):
    """The base of all errors below."""


class FormatError(AcclimateError):
    """A bundle, profile, manifest, upload or state file is damaged, foreign or too new."""


class InputError(AcclimateError, ValueError):
    """An image, array, source or argument cannot be used."""


class ExportError(AcclimateError):
    """A model cannot be turned into a bundle."""


class BackendError(AcclimateError):
    """A runtime is missing, or does not compute what the bundle expects."""


class TrainerError(AcclimateError):
    """The trainer cannot start, cannot be reached, or refused a request."""

    def __init__(self, message: str, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s
