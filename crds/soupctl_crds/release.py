"""kind: Release"""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from soupctl_crds.fields import (
    FieldError,
    Name,
    OneOrMore,
    Place,
    Schema,
    content,
    meaning,
    policy,
    reference,
)
from soupctl_crds.manifest import ResourceSpec
from soupctl_crds.places import BUCKETS, IN_A_BUCKET

_OCI_HOST = r"([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-f:]+\])(:\d{1,5})?"
_OCI_PART = r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*"
_BUCKET_AND_PREFIX = r"[\w.-]+(/(?!\.\.?(/|$))[^/\s]+)*"
_REMOTES = {
    "oci": (rf"{_OCI_HOST}(/{_OCI_PART})*", "`oci://HOST/PATH`, in lower case and with no tag"),
    **{scheme: (_BUCKET_AND_PREFIX, f"`{scheme}://BUCKET/PREFIX`") for scheme in BUCKETS},
    "hf": (r"\w[\w.-]*(/\w[\w.-]*)?", "`hf://OWNER` or `hf://OWNER/REPOSITORY`"),
}
SCHEMES = f"`oci://`, `hf://`, {IN_A_BUCKET}"
_LIKE_AN_ADDRESS = r"[\w-]+(\.[\w-]+)+/|[\w.-]{2,}:"


def is_version(text: str) -> bool:
    """It can name a folder, an OCI tag and a git tag, and is not the pointer beside them."""
    well_formed = re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,126}\w)?", text, re.ASCII)
    return bool(well_formed) and ".." not in text and text.lower() not in ("current", "main")


def _version(text: str) -> str:
    if is_version(text):
        return text
    raise FieldError(
        f"`{text}` cannot be a version", "use letters, digits, dots and hyphens, as in `1.0.0`"
    )


def destination(place: str) -> str:
    scheme, is_url, rest = place.partition("://")
    if is_url and scheme not in _REMOTES:
        remedy = f"name a folder, or use {SCHEMES}"
        raise FieldError(f"`{scheme}://` is no place for a release", remedy)
    if is_url and not re.fullmatch(_REMOTES[scheme][0], rest.rstrip("/"), re.ASCII):
        raise FieldError(
            f"this is not a valid `{scheme}://` address", f"write {_REMOTES[scheme][1]}"
        )
    if place.startswith("~"):
        raise FieldError("`~` is not expanded", "write the folder's path out")
    if not is_url and re.match(_LIKE_AN_ADDRESS, place):
        remedy = f"begin it with {SCHEMES}; for a folder, with `./`"
        raise FieldError("this would be a folder, but looks like an address", remedy)
    return place.rstrip("/") or "/"


def _words(text: str) -> str:
    if not text.strip():
        raise FieldError("this is empty", "fill it in")
    return text.strip()


Text = Annotated[str, AfterValidator(_words)]
Format = Literal["peft", "gguf", "mlx", "merged", "merged-gguf"]
Quantization = Annotated[
    Literal["f32", "f16", "q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0", "q3_k_m", "q2_k"],
    BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name),
]
"""The formats of a GGUF model's weights, by llama.cpp's names."""
USUAL_QUANTIZATION: Quantization = "q8_0"
Version = Annotated[str, AfterValidator(_version)]


class Keyless(Schema):
    identity: Text = policy(
        "The subject of the signing certificate: an email address, or a CI workflow's URL."
    )
    issuer: Text = policy("The OpenID Connect issuer that vouches for the identity.")
    trust_config: Place | None = policy(
        "The ClientTrustConfig JSON file of a private Sigstore. Omitted: the public one.", None
    )


class Sign(Schema):
    public_key: Place | None = policy("The PEM file of an ECDSA P-256 public key.", None)
    keyless: Keyless | None = policy("An identity that Sigstore certifies.", None)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.public_key is None) == (self.keyless is None):
            raise FieldError("a signer is either `publicKey` or `keyless`", "give exactly one")
        return self


class Use(Schema):
    commercial: bool = policy("Whether the adapter serves a commercial purpose.", False)
    redistributed: bool = policy("Whether its files are given to anyone outside.", False)
    monthly_users: int | None = policy(
        "The monthly active users of your products. Needed where a licence limits them.",
        None,
        ge=0,
        lt=2**53,
    )


class Waiver(Schema):
    resource: Text = policy("A model, dataset or imported adapter, as in `dataset/tickets`.")
    license: Text = policy("Its licence, or `unknown`. The waiver lapses if that changes.")
    reason: Text = policy("Why it may be used all the same. The release attests this.")


class LicenseLists(Schema):
    allow: OneOrMore[Text] | None = policy("Only these licences.", None, min_length=1)
    deny: OneOrMore[Text] = policy("None of these licences.", ())


class Licenses(LicenseLists):
    waivers: tuple[Waiver, ...] = policy("Exceptions to `use`, `allow` and `deny`.", ())


class Withdrawn(Schema):
    version: Version = policy("A version that was published.")
    reason: Text = policy(
        "Why. It is signed, and `verify` gives it to all who ask.", max_length=1000
    )
    erase: bool = policy("Also deletes its weights, wherever soupctl has put them.", False)


class WithdrawalSpec(ResourceSpec, Withdrawn):
    """One entry of a Release's `withdrawn`, which is a resource of its own."""

    kind = "Release"


class ReleaseSpec(ResourceSpec):
    """A signed, attested version of an adapter. It is sealed once and afterwards only copied."""

    kind = "Release"

    adapter: Name = reference("adapter", "What is released. All its gates must pass.")
    version: Version | None = content("Omitted: 12 hex digits of the adapter's digest.", None)
    format: Format = meaning(
        "`gguf` is an adapter for llama.cpp, and `mlx` one for mlx-lm. `merged` is a whole model, "
        "and `merged-gguf` one for llama.cpp and Ollama. The gates score those again.",
        "peft",
    )
    quantization: Quantization | None = meaning("For `merged-gguf`. Omitted: `q8_0`.", None)
    sign: Sign = policy("Who signs. A new signer signs new versions and new moves only.")
    vouch_for: OneOrMore[Version] = policy(
        "Versions of an earlier signer that are to verify against this one too, as after a leak.",
        (),
    )
    publish: OneOrMore[Annotated[Place, AfterValidator(destination)]] = policy(
        f"Folders, `oci://HOST/PATH`, `hf://OWNER`, or a prefix in {IN_A_BUCKET}. Each gets every "
        "version, and a pointer to the one in force.",
        ("dist",),
        min_length=1,
    )
    use: Use | None = policy("What the licences of the whole lineage must permit.", None)
    licenses: Licenses = policy("Which licences the lineage may have.", Licenses)
    ungated: bool = policy(
        "Required to release an adapter that has no gates, or none that could have failed.", False
    )
    require_clean_tree: bool = policy(
        "Seal only a build whose manifests and data were committed when it was made.", False
    )

    spdx: bool = meaning("Adds `bom.spdx.json`, an SPDX 3.0 BOM, to the signed files.", False)
    disclose_prompt: bool = meaning(
        "Puts the text of the system prompt and the tools into `serving.json`.",
        False,
    )
    withdrawn: tuple[Withdrawn, ...] = policy(
        "Versions to recall. Removing an entry undoes nothing.", ()
    )

    def as_made(self) -> Self:
        return self.model_copy(update={"withdrawn": (), "vouch_for": ()})

    @property
    def has_license_policy(self) -> bool:
        return bool(self.use or self.licenses.allow or self.licenses.deny)

    @property
    def whole(self) -> str | None:
        """Return the last part of the address of the whole model that it holds, if it holds one."""
        if self.format == "merged-gguf":
            return self.quantization or USUAL_QUANTIZATION
        return "merged" if self.format == "merged" else None

    @model_validator(mode="after")
    def _quantizes_a_whole_model(self) -> Self:
        if self.quantization and self.format != "merged-gguf":
            remedy = "set `format: merged-gguf`; a Server has a `quantization` for its base"
            raise FieldError(f"`{self.format}` is not quantized", remedy, "quantization")
        return self

    @model_validator(mode="after")
    def _waivers_have_a_policy(self) -> Self:
        if self.licenses.waivers and not self.has_license_policy:
            remedy = "declare `use`, `licenses.allow` or `licenses.deny`, or remove the waivers"
            raise FieldError("there is no policy to waive", remedy, "licenses", "waivers")
        return self

    @model_validator(mode="after")
    def _each_withdrawn_once(self) -> Self:
        versions = [entry.version for entry in self.withdrawn]
        for index, version in enumerate(versions):
            if version in versions[:index]:
                message = f"{version} is withdrawn twice"
                raise FieldError(message, "keep one entry", "withdrawn", index, "version")
        return self
