"""A trial in a race, which trains in rounds and goes on only while it is among the best third.

Each round is a resource, `adapter/NAME/round-N`: the same training, stopped early. A trial that is
out takes the identity of the last round that it ran, so its later rounds, and the adapter itself,
reuse that build. The winner has the identity and the bytes that it would have had with no race.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from math import ceil

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import ROUND, Address
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import GateSpec
from soupctl_crds.identity import digest_json, identity
from soupctl_reconcilers.contract import Built, Catalog, Context, Finding, Node, Proposal, Purpose
from soupctl_reconcilers.kinds.adapter.facts import Facts
from soupctl_reconcilers.kinds.adapter.inputs import datasets_of
from soupctl_reconcilers.kinds.adapter.recipe import Adapter, Recipe
from soupctl_reconcilers.kinds.adapter.training import Training
from soupctl_reconcilers.llm.rounds import Round
from soupctl_reconcilers.outputs import AdapterOutputs
from soupctl_reconcilers.store.builds import BUILDS

MOST_TRIALS = 200
_ROUNDS = (
    Round(1, Fraction(0), Fraction(1, 4)),
    Round(2, Fraction(1, 4), Fraction(1, 2)),
    Round(3, Fraction(1, 2), Fraction(1)),
)
_FINAL = _ROUNDS[-1]
_GO_ON = Fraction(1, 3)
_SHAPE_THE_LOSS = (
    *("method", "beta", "lossType", "labelSmoothing", "desirableWeight", "undesirableWeight"),
    "overflow",
)
_AT = ("spec", "trial", "race")


def rounds_of(trial: Node[AdapterSpec], catalog: Catalog) -> Iterator[Node[AdapterSpec]]:
    """Yield a node for each round. The last is the trial's own."""
    field = _races(catalog)[trial.spec.race]
    _require_a_fair_race(trial.address, field, catalog)
    _require_no_dependents(trial.address, catalog)
    after: dict[str, Address] = {}
    for each in _ROUNDS:
        own = _address(trial.address, each)
        yield replace(trial, address=own, after=dict(after), tracked_under=own)
        after |= {ran: ran for ran in (_address(rival, each) for rival in field)}


@dataclass(frozen=True)
class Standing:
    training: Facts
    last: Round | None
    """The round up to which this resource trains, or None until the rounds before it are run."""


class Racing(Recipe[Standing]):
    def resolve(self, resource: Adapter, context: Context) -> Standing:
        """Nothing is trained to rank a trial that has been trained to its end already."""
        earned = Standing(Training().resolve(resource, context), _earned(resource))
        whole = replace(earned, last=_FINAL)
        choices = (whole,) if _round_of(resource) is _FINAL else (earned, whole)
        return next((each for each in choices if self._is_built(resource, each, context)), earned)

    def identify(self, resource: Adapter, facts: Standing) -> Mapping[str, str | None]:
        inputs = Training().identify(resource, facts.training)
        if facts.last == _FINAL:
            return inputs
        held_out = [data.holdout.digest for data in datasets_of(resource)]
        ranked_on = held_out, resource.spec.execution.validation_rows
        own = digest_json([facts.last.number, *ranked_on]) if facts.last else None
        return {**inputs, "round": own}

    def observe(self, resource: Adapter, facts: Standing) -> Iterable[Finding]:
        return Training().observe(resource, facts.training)

    def propose(self, resource: Adapter, facts: Standing) -> Proposal:
        whole = self.identify(resource, replace(facts, last=_FINAL))
        proposal = Training().propose(resource, facts.training)
        return replace(proposal, lease=_identity(resource, whole))

    def estimate(self, resource: Adapter, proposal: Proposal, context: Context) -> Proposal:
        earned = _earned(resource)
        found = Training(earned or _round_of(resource)).estimate(resource, proposal, context)
        words = (found.summary, None if earned else "if it is still in the race")
        return replace(found, summary=", ".join(filter(None, words)))

    def preflight(self, resource: Adapter, facts: Standing, context: Context) -> None:
        if _round_of(resource) is _ROUNDS[0] or facts.last:
            Training().preflight(resource, facts.training, context)

    def build(self, resource: Adapter, facts: Standing, context: Context) -> Built:
        assert facts.last is not None
        return Training(facts.last).build(resource, facts.training, context)

    def _is_built(self, resource: Adapter, standing: Standing, context: Context) -> bool:
        wanted = _identity(resource, self.identify(resource, standing))
        if wanted is None or resource.replace:
            return False
        may_look = context.purpose is not Purpose.OFFLINE
        return resource.is_current(wanted) or bool(
            may_look and context.store.listed(BUILDS, wanted)
        )


def _earned(resource: Adapter) -> Round | None:
    """Return the furthest round, up to its own, that the trial has qualified for."""
    if not resource.node.after.keys() <= resource.peers.keys():
        return None
    own = _round_of(resource)
    for each in _ROUNDS[: own.number - 1]:
        if _address(resource.node.address, each) in _beaten(each, resource):
            return each
    return own


def _beaten(ran: Round, resource: Adapter) -> list[str]:
    """A trial that ended by itself within the round, or failed, is not ranked."""
    ranking = sorted(
        (outputs.validation_loss, role)
        for role, outputs in resource.peers.items()
        if isinstance(outputs, AdapterOutputs) and outputs.stop
        if outputs.stop.round == ran.number and role == _address(Address(role), ran)
    )
    return [role for _, role in ranking[ceil(len(ranking) * _GO_ON) :]]


def _address(trial: Address, ran: Round) -> Address:
    own = trial.manifest
    return own if ran == _FINAL else Address.of("adapter", own.name, f"{ROUND}{ran.number}")


def _round_of(resource: Adapter) -> Round:
    own = resource.node.address
    return next(each for each in _ROUNDS if _address(own, each) == own)


def _identity(resource: Adapter, inputs: Mapping[str, str | None]) -> str | None:
    known = {role: digest for role, digest in inputs.items() if digest}
    return identity(resource.spec, known) if len(known) == len(inputs) else None


@lru_cache(1)
def _races(catalog: Catalog) -> dict[str | None, list[Address]]:
    races = defaultdict[str | None, list[Address]](list)
    for address, spec in sorted(catalog.specs(AdapterSpec).items()):
        races[spec.race].append(address)
    return races


def _require_a_fair_race(trial: Address, field: list[Address], catalog: Catalog) -> None:
    spec = catalog.spec(trial, AdapterSpec)
    if not 1 < len(field) <= MOST_TRIALS:
        size = "no other trial" if len(field) == 1 else f"{len(field):,} trials"
        remedy = f"give 2 to {MOST_TRIALS} trials the same name"
        raise SoupError(f"the race `{spec.race}` has {size}", remedy, field=_AT)
    if not any(catalog.spec(each, DatasetSpec).holdout for each in spec.sources("dataset")):
        message = "a race ranks by validation loss, and this trial's data has no holdout"
        raise SoupError(message, "give its dataset a `holdout`", field=_AT)
    ours, theirs = _loss_terms(spec), _loss_terms(catalog.spec(field[0], AdapterSpec))
    for key in (key for key in ours if ours[key] != theirs[key]):
        message = f"its loss cannot be ranked beside that of {field[0]}, whose `{key}` differs"
        raise SoupError(message, f"have one race for each `{key}`", field=_AT)


def _loss_terms(spec: AdapterSpec) -> dict[str, object]:
    """Return what two trials must share for their validation losses to be on one scale."""
    assert spec.train is not None
    settings = spec.train.settings()
    return {
        "model": spec.model,
        "dataset": spec.sources("dataset"),
        **{key: settings.get(key) for key in _SHAPE_THE_LOSS},
        "maxLength": spec.train.max_length,
        "from": None if spec.method in ("sft", "pretrain") else spec.train.parent,
        "validationRows": spec.execution.validation_rows,
    }


def _require_no_dependents(trial: Address, catalog: Catalog) -> None:
    for schema in (AdapterSpec, DatasetSpec, GateSpec):
        for other in catalog.referrers(trial, schema):
            message = f"{other} relies on this trial, which its race may leave half trained"
            raise SoupError(message, "write `trial: true`", field=_AT)
