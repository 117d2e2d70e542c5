from dataclasses import asdict

from soupctl.cli.options import (
    HERE,
    Directory,
    Format,
    Output,
    ResourceAddress,
)
from soupctl.cli.output import emit, errors_as
from soupctl.views import resources


def history(
    address: ResourceAddress, directory: Directory = HERE, output: Output = Format.TEXT
) -> None:
    """List a resource's past identities and scores, from the git log of the lockfile."""
    from soupctl.operations.history import history
    from soupctl.views import channels

    with errors_as(output):
        versions, stays = history(directory, address)
    journal = {"journal": [asdict(stay) for stay in stays]} if stays else {}
    emit(
        output,
        {"history": [asdict(each) for each in versions], **journal},
        lambda: [*resources.history(versions), *channels.stays(stays)],
    )
