"""A survey as the cache keeps it. The head is apart, so that an edited body can be read while the rest is decoded."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rabbet.cutter.model import Bindings, Import, PartFixups, Role, Survey, SurveyedSymbol, Tie
from rabbet.cutter.survey.call_graph import GraphFacts, Traits
from rabbet.cutter.survey.references import References
from rabbet.llvm.hacks.bitstream import Body, likely_bodies

_ROLES = {role.value: role for role in Role}
_IMPORTS = {policy.value: policy for policy in Import}


class Head(NamedTuple):
    """What tells whether a survey can be revised, and is needed to read a body."""

    functions: list[str]
    """In the order of their bodies."""
    planned: list[str]
    tying: dict[str, list[Any] | None]
    """What of a body may make ties. None if it was read for their sake, so that anything in it may."""
    inflation: int
    least_code: int
    """With fewer bytes in its bodies, the module would be mostly data."""

    def has_same_ties(self, function: str, body: Body) -> bool:
        return self.tying.get(function, []) == _tying(body)


def record_of(
    bitcode: bytes,
    survey: Survey,
    facts: GraphFacts | None,
    bodies: Mapping[str, Body],
    read_for_ties: Sequence[str],
    inflation: int,
    least_code: int,
) -> list[bytes]:
    """The frame's fingerprint, those of the bodies, the head, and the rest. `survey` has no call graph yet."""
    if not (prints := survey.fingerprints) or likely_bodies(bitcode) != [body.place for body in bodies.values()]:
        return []
    tying = {name: found for name, body in bodies.items() if (found := _tying(body))} | dict.fromkeys(read_for_ties)
    head = Head(list(bodies), [symbol.name for symbol in survey.symbols], tying, inflation, least_code)
    texts = (json.dumps(data, separators=(",", ":")) for data in (head, [survey._replace(fingerprints=None), facts]))
    return [prints.frame, b"".join(prints.bodies.values()), *map(str.encode, texts)]


def read_head(head: bytes) -> Head:
    return Head._make(json.loads(head))


def read_rest(rest: bytes) -> tuple[Survey, GraphFacts | None]:
    survey, facts = json.loads(rest)
    return _survey_from(survey), _facts_from(*facts) if facts else None


def _tying(body: Body) -> list[Any]:
    found = [body.assembly, body.addressed, body.has_assembly]
    return found if any(found) else []


def _survey_from(fields: list[Any]) -> Survey:
    """JSON has made a list of every record and pair."""
    flat: Any = Survey._make(fields)
    fixups: Any = PartFixups._make(flat.fixups)
    survey: Survey = flat._replace(
        symbols=list(map(SurveyedSymbol._make, flat.symbols)),
        ties=[Tie(tuple(members), reason) for members, reason in flat.ties],
        companions=list(map(tuple, flat.companions)),
        source_checksums=list(map(tuple, flat.source_checksums)),
        fixups=fixups._replace(bindings=Bindings._make(fixups.bindings)),
    )
    return survey


def _facts_from(traits: dict[str, Any], aliasees: dict[str, str], references: dict[str, Any]) -> GraphFacts:
    return GraphFacts(
        {name: Traits(_ROLES[role], _IMPORTS[imported], *rest) for name, (role, imported, *rest) in traits.items()},
        aliasees,
        dict(zip(references, map(References._make, references.values()), strict=True)),
    )
