"""What the delegates raise, and warn of."""


class DelegationError(RuntimeError):
    """Nodes stay on the CPU where that is not allowed, or not possible."""


class NothingDelegatedWarning(UserWarning):
    """The delegate took no node of a model."""
