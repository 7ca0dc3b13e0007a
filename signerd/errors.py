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
