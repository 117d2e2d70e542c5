"""The parts of soupctl that are installed only on request."""

from importlib.util import find_spec

from soupctl_crds.diagnostics import SoupError

_MODULES = {
    "cloud": ("lightkube", "nacl", "obstore", "sigstore"),
    "lm-eval": ("lm_eval",),
    "optimize": ("gepa",),
    "qlora": ("bitsandbytes",),
    "tables": ("arro3", "openpyxl"),
    "train": ("accelerate", "peft", "tokenizers", "torch", "transformers", "trl"),
}


def has_extra(extra: str) -> bool:
    return all(map(find_spec, _MODULES[extra]))


def require_extra(extra: str, needed_by: str, field: tuple[str, ...] = ()) -> None:
    if not has_extra(extra):
        message = f"{needed_by} needs the extra `{extra}`, which is not installed"
        raise SoupError(message, f"run `pip install 'soupctl[{extra}]'`", field=field)
