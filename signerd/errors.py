"""The errors that signerd expects. Each one's text says what is wrong and what to do, and is safe to show."""


class SignerdError(Exception):
    """The operator or caller can put it right."""


class NotFound(SignerdError):
    pass


class Unauthenticated(SignerdError):
    """The credential is unknown, revoked or expired."""


class Forbidden(SignerdError):
    pass


class Throttled(SignerdError):
    pass


class Unavailable(SignerdError):
    """Something on the signer's side has failed, and the same request may work later."""


class StoreError(Unavailable):
    pass


def unexpected(error: Exception) -> str:
    """For any other error. Its own text is left out, since that could quote a row, and a row can hold a signature."""
    return (
        f"signerd failed in a way that it did not expect ({type(error).__name__}). "
        "The store may hold a damaged row, which `signerd audit verify` would find."
    )
