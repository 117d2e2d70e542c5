"""What a finished run says of its settings, for `show`."""

from collections.abc import Iterator, Mapping
from typing import Any

_NOTICEABLE = 0.02
"""In nats, or as a share of a loss that is above 1."""


def advice(details: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence for each sign in the record of a training."""
    yield from (f"{words[0].upper()}{words[1:]}." for words in details.get("shortcuts") or ())
    stops_early = bool(details.get("stoppingCurve"))
    curve = details.get("stoppingCurve") or details.get("validationCurve") or []
    if len(curve) < 2:
        return
    (step, least), (_, last) = min(curve, key=lambda point: point[1]), curve[-1]
    if last - least > _NOTICEABLE * max(1, least) and not stops_early:
        yield (
            f"The validation loss turned up: it was {least:.4g} at step {step:,}, and ended at "
            f"{last:.4g}. It may have overfitted, which `train.earlyStopping: true` would stop."
        )
    elif last == least and curve[-2][1] - last > _NOTICEABLE * max(1, last):
        yield (
            f"The validation loss was still falling, from {curve[-2][1]:.4g} to {last:.4g} at the "
            "last step. More `epochs` may help."
        )
