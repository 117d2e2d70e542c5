"""The terms that bear on releasing an adapter, each with its source. This is not legal advice.

A licence that is listed without limits may still ask for attribution, or restrict fields of use.
"""

import re
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True)
class Terms:
    name: str
    """The SPDX id, where there is one."""
    source: str
    non_commercial: bool = False
    share_alike: bool = False
    no_derivatives: bool = False
    max_monthly_users: int | None = None
    aliases: tuple[str, ...] = ()


def _spdx(name: str, *aliases: str, share_alike: bool = False) -> Terms:
    source = f"https://spdx.org/licenses/{name}.html"
    return Terms(name, source, share_alike=share_alike, aliases=aliases)


def _creative_commons(elements: str, version: str) -> Terms:
    return Terms(
        f"CC-{elements}-{version}",
        f"https://creativecommons.org/licenses/{elements.lower()}/{version}/legalcode",
        non_commercial="NC" in elements,
        share_alike="SA" in elements,
        no_derivatives="ND" in elements,
    )


def _llama(version: str) -> Terms:
    folder = f"llama{version.replace('.', '_')}"
    source = f"https://github.com/meta-llama/llama-models/blob/main/models/{folder}/LICENSE"
    return Terms(f"llama{version}", source, max_monthly_users=700_000_000)


_QWEN = "https://huggingface.co/Qwen/Qwen2.5-{}-Instruct/blob/main/LICENSE"

TABLE = (
    _spdx("Apache-2.0", "apache-2"),
    _spdx("MIT"),
    _spdx("BSD-2-Clause"),
    _spdx("BSD-3-Clause"),
    _spdx("ISC"),
    _spdx("Unlicense"),
    _spdx("CC0-1.0", "cc0"),
    _spdx("PDDL-1.0", "pddl"),
    _spdx("ODC-By-1.0", "odc-by"),
    _spdx("CDLA-Permissive-1.0"),
    _spdx("CDLA-Permissive-2.0"),
    _spdx("CDLA-Sharing-1.0", share_alike=True),
    _spdx("ODbL-1.0", "odbl", share_alike=True),
    _spdx("GPL-2.0-only", "gpl-2.0", share_alike=True),
    _spdx("GPL-3.0-only", "gpl-3.0", share_alike=True),
    _spdx("AGPL-3.0-only", "agpl-3.0", share_alike=True),
    *(
        _creative_commons(elements, version)
        for elements in ("BY", "BY-SA", "BY-ND", "BY-NC", "BY-NC-SA", "BY-NC-ND")
        for version in ("2.0", "2.5", "3.0", "4.0")
    ),
    *map(_llama, ("2", "3", "3.1", "3.2", "3.3", "4")),
    Terms("qwen", _QWEN.format("72B"), max_monthly_users=100_000_000),
    Terms("qwen-research", _QWEN.format("3B"), non_commercial=True),
)

_WITHOUT_TERMS = """
    0BSD AFL-3.0 AGPL-1.0 AGPL-3.0-or-later Apache-1.1 Artistic-2.0 BSD-3-Clause-Clear BSD-4-Clause
    BSL-1.0 BUSL-1.1 C-UDA-1.0 CC-BY-1.0 CDDL-1.0 Elastic-2.0 EPL-1.0 EPL-2.0 EUPL-1.1 EUPL-1.2
    GFDL-1.3 GPL-1.0 GPL-2.0-or-later GPL-3.0-or-later LGPL-2.0 LGPL-2.1 LGPL-2.1-only LGPL-3.0
    LGPL-3.0-only LGPL-3.0-or-later MIT-0 MPL-1.1 MPL-2.0 MS-PL OSL-3.0 SSPL-1.0 WTFPL Zlib
    bigcode-openrail-m creativeml-openrail-m gemma openrail
""".split()  # noqa: SIM905
"""Known by name only, so that they are not taken for slips, and slips in them are noticed."""


def _letters(spelling: str) -> str:
    return re.sub(r"[\W_]|licen[cs]e\b|community|version", "", spelling.lower()) or spelling


_BY_LETTERS = {_letters(name): terms for terms in TABLE for name in (terms.name, *terms.aliases)}


def terms_of(spelling: str) -> Terms | None:
    return _BY_LETTERS.get(_letters(spelling))


def key_of(spelling: str | None) -> str:
    """Equal for all spellings of one licence, and for all ways of naming none."""
    letters = _letters(spelling or "unknown")
    terms = _BY_LETTERS.get(letters)
    return terms.name if terms else "unknown" if letters in ("other", "noassertion") else letters


def misspelt(spelling: str) -> str | None:
    """The known licence that a name is close to, unless it is one itself."""
    known = {_letters(name): name for name in _WITHOUT_TERMS}
    known |= {letters: terms.name.removesuffix("-only") for letters, terms in _BY_LETTERS.items()}
    if (letters := _letters(spelling)) in known:
        return None
    transposed = [key for key in known if sorted(key) == sorted(letters)]
    close = transposed or get_close_matches(letters, known, n=1, cutoff=0.8)
    return known[close[0]] if close else None


def named_within(spelling: str) -> list[str]:
    """The licences that a family such as `GPL`, or a list run together, was likely meant for."""
    if terms_of(spelling):
        return []
    parts = [_letters(part) for part in re.split(r"(?i)[,;]|\s(?:and|or)\s", spelling) if part]
    found = (terms for key, terms in _BY_LETTERS.items() if key.startswith(tuple(parts)))
    return list(dict.fromkeys(terms.name for terms in found))
