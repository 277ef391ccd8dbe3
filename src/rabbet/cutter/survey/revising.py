"""Revising an earlier survey after an edit, at a cost that follows the edit.

The cache keeps the last survey for each frame: see `fingerprints.py`. If only a few bodies differ from that one's, they
alone are read again. An edit that may change a tie calls for a full survey.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import partial

from rabbet.cutter.model import CutStyle, Fingerprints, Survey, SurveyedSymbol, SurveyResources
from rabbet.cutter.survey.call_graph import with_call_graph
from rabbet.cutter.survey.costs import function_costs
from rabbet.cutter.survey.records import read_head, read_rest
from rabbet.cutter.survey.references import references_in
from rabbet.llvm.hacks.bitstream import Body, frame_of, likely_bodies, skim
from rabbet.tasks.cache.keys import DIGEST_BYTES
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task

# Beyond this share of changed bodies, a full survey pays, since it leaves a new record.
_MOST_CHANGED, _ALWAYS_FEW = 0.15, 8


def survey_through_cache(
    name: str, bitcode: bytes, style: CutStyle, session: Session
) -> Flow[tuple[Survey, bytes | None]]:
    """Also gives the bitcode to cut instead, if this one needed repair."""
    store, places = session.cache.store, likely_bodies(bitcode)
    frame = frame_of(bitcode, places) if store else None
    key = b"" if frame is None else session.cache.key("survey", style, frame)
    record = store.get(key) if store and key else None
    if record and (revised := (yield from _revise(name, bitcode, places, record, style, session))):
        return revised, None

    from rabbet.cutter.survey.surveying import survey_task  # A rebuild has no time for this import.

    resources = SurveyResources(session.pool.spare_cores, takes_fingerprints=bool(store), makes_record=bool(key))
    survey, repaired = yield from session.run(survey_task(name, bitcode, style, resources))
    if store and survey.record and not repaired:
        store.put(key, survey.record)
    return survey._replace(record=()), repaired


def _revise(
    name: str, bitcode: bytes, places: Sequence[range], record: Sequence[bytes], style: CutStyle, session: Session
) -> Flow[Survey | None]:
    frame, old_digests, packed_head, rest = record
    head, view = read_head(packed_head), memoryview(bitcode)
    digests = [hashlib.sha256(view[place.start : place.stop]).digest() for place in places]
    edited = [at for at, new in enumerate(digests) if not old_digests.startswith(new, at * DIGEST_BYTES)]
    if len(places) != len(head.functions) or len(edited) > max(len(places) * _MOST_CHANGED, _ALWAYS_FEW):
        return None
    if sum(map(len, places)) < head.least_code:
        return None
    try:
        bodies = {head.functions[at]: skim(bitcode, places[at]) for at in edited}
    except EOFError:
        return None
    if not all(head.has_same_ties(*each) for each in bodies.items()):
        return None

    if style.for_optimizer:
        call = partial(references_in, bitcode, bodies, set(head.planned), head.inflation)
        reading = session.run(Task(call, "read", name, priority=math.inf))
        session.pool.hand_out()
    survey, facts = read_rest(rest)
    survey = survey._replace(
        symbols=_with_costs(survey.symbols, bodies, head.inflation),
        fingerprints=Fingerprints(frame, dict(zip(head.functions, digests, strict=True))),
    )
    if facts is None:
        return survey
    facts.references.update((yield from reading))
    return with_call_graph(survey, facts)


def _with_costs(symbols: Sequence[SurveyedSymbol], bodies: Mapping[str, Body], inflation: int) -> list[SurveyedSymbol]:
    def revised(symbol: SurveyedSymbol) -> SurveyedSymbol:
        cost, steady_cost = function_costs(bodies[symbol.name], inflation)
        return symbol._replace(cost=cost, steady_cost=steady_cost)

    return [revised(symbol) if symbol.name in bodies else symbol for symbol in symbols]
