"""The error that every client raises when its service is away."""

from soupctl_crds.diagnostics import SoupError


class UnreachableError(SoupError):
    """A service could not be asked, or would not say. What it holds may well be unchanged."""
