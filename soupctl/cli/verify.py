from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli.options import Format, Output
from soupctl.cli.output import emit, errors_as


def verify(
    release: Annotated[
        str,
        typer.Argument(
            metavar="RELEASE",
            help="A folder, s3://BUCKET/PREFIX/NAME/VERSION, oci://HOST/PATH/NAME:VERSION or "
            "hf://OWNER/NAME@VERSION. Without the version: the one in force.",
        ),
    ],
    key: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A public key that you trust. May be repeated."),
    ] = None,
    identity: Annotated[
        str | None, typer.Option(metavar="NAME", help="The keyless signer that you trust.")
    ] = None,
    issuer: Annotated[
        str | None, typer.Option(metavar="URL", help="Who vouches for that identity.")
    ] = None,
    trust_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The trust config of a private Sigstore.")
    ] = None,
    policy: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Signers, builder, source, gates and licences to demand."
        ),
    ] = None,
    base: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A base model to check against the attested digests."),
    ] = None,
    dest: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the files here, if they verify.")
    ] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Replace the release in --dest, in one step.")
    ] = False,
    channel: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Take the version that this channel's signed pointer names."
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The name that the release must have."),
    ] = None,
    version: Annotated[
        str | None,
        typer.Option("--version", metavar="VERSION", help="The version that it must have."),
    ] = None,
    output: Output = Format.TEXT,
) -> int:
    """Check a release's signer, files and attestations. Needs no workspace."""
    import soupctl
    from soupctl.engine.results import Exit
    from soupctl.views import verification

    with errors_as(output):
        found = soupctl.verify(
            release,
            key=key,
            identity=identity,
            issuer=issuer,
            trust_config=trust_config,
            policy=policy,
            base=base,
            dest=dest,
            update=update,
            channel=channel,
            name=name,
            version=version,
        )
    emit(output, found.to_json(), lambda: verification.render(found))
    return Exit.OK if found.verified else Exit.DRIFT
