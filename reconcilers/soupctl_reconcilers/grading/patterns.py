"""Users' regular expressions, which may backtrack for ever."""

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.grading.words import composed

_SECONDS = 2


def is_found(pattern: str, text: str, *, whole: bool = False) -> bool:
    import regex

    try:
        return (regex.fullmatch if whole else regex.search)(
            composed(pattern), composed(text), timeout=_SECONDS
        ) is not None
    except TimeoutError:
        message = f"the pattern `{pattern[:60]}` took over the limit of {_SECONDS} s on one text"
        raise SoupError(message, "avoid a repeat inside a repeat, as in `(a+)+`") from None
    except regex.error as error:
        raise SoupError(
            f"`{pattern[:60]}` is not a regular expression: {error}", "mend it"
        ) from None
