"""thena's own warnings, which are masked too."""

import logging

from thena.recording.masking.secrets import Redact, redact_secrets
from thena.text import masked, printable


def warn(message: str, error: BaseException | None = None, *, redact: Redact | None = None) -> None:
    """Log a warning on the standard logger `thena`, without the error's cause."""
    if error is not None:
        message = f"{message} {type(error).__name__}: {masked(error, redact)}"
    logging.getLogger("thena").warning("%s", printable(redact_secrets(message)))
