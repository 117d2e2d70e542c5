"""What a build records of how its training went."""

from math import ceil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from soupctl_reconcilers.llm.train.run import Trained

_CURVE_POINTS = 500


def details_of(trained: "Trained") -> dict[str, Any]:
    from soupctl_reconcilers.kinds.adapter.estimates import cost
    from soupctl_reconcilers.llm.code import code_digest

    price = trained.execution.price_per_hour
    return {
        "execution": trained.execution.model_dump(by_alias=True, exclude_none=True),
        "device": trained.device,
        "precision": trained.precision,
        "path": trained.path,
        "fallbackReason": trained.fallback_reason,
        "kernels": list(trained.kernels),
        "code": code_digest(),
        "tokens": trained.tokens,
        "flop": float(f"{trained.flop:.2g}"),
        "seconds": round(trained.seconds, 1),
        "cost": None if price is None else round(cost(trained.seconds, price), 4),
        "resumedFromStep": trained.resumed_from,
        "validationRows": trained.validation_rows or None,
        "curve": _curve(trained.curve),
        "validationCurve": _curve(trained.validation_curve) if trained.validation_curve else None,
        "setAsideRows": trained.set_aside_rows or None,
        "stoppingCurve": _curve(trained.stopping_curve) if trained.stopping_curve else None,
    }


def _curve(losses: list[tuple[int, float]]) -> list[list[float]]:
    stride = ceil(len(losses) / _CURVE_POINTS)
    return [[step, round(loss, 6)] for step, loss in losses[::-stride][::-1]]
