"""The services that host a repository, behind one interface."""

from soupctl.ci.forges.forge import Forge
from soupctl.ci.forges.github import GitHub

_FORGES: tuple[type[Forge], ...] = (GitHub,)


def current() -> Forge:
    """Return the forge that this job runs on. Elsewhere, the first says what it lacks."""
    return next((forge for forge in _FORGES if forge.is_here()), _FORGES[0])()
