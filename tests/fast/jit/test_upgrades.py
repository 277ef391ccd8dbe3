"""Hot functions end up in one pack, in whatever order their code gets ready."""

from types import SimpleNamespace

import pytest

from rabbet.jit.protocol.wire import Chunk, FirstCall, Want
from rabbet.jit.server.upgrades import Upgrades
from rabbet.tasks.flows import Promise
from rabbet.tasks.task import Outcome


class Server:
    """Stands for a module, its compiler and its session, so that a test decides when each piece of code is ready."""

    name = "program"
    summary = SimpleNamespace(stubs=[], parts=[SimpleNamespace(stubs=[])] * 20)

    def __init__(self):
        self.compiling, self.packing, self.packs = {}, [], []
        self.upgrades = Upgrades(self, self.link, self)

    def part_behind(self, stub):
        return stub

    def optimized_soon(self, module, part, exit_):
        return self.compiling.setdefault((part, exit_), Promise())

    def run(self, task):
        self.packing.append(Promise())
        return self.packing[-1]

    def link(self, request, code, others):
        if others:
            self.packs.append({request.stub, *others})
        return Chunk(0, range(0), code)

    def ask(self, want, stub=0):
        list(self.upgrades.answer(self, FirstCall(0, stub, b"", 1, want)))

    def finish(self, promises):
        for promise in promises:
            promise.settle(Outcome(b"code", None, []))
            self.ask(Want.NEWS)

    def upgrade(self, parts):
        for part in parts:
            self.ask(Want.UPGRADE, part)
        self.finish([self.compiling[part, 0] for part in parts])


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("rabbet.jit.server.upgrades.is_quick", lambda code: False)
    return Server()


def test_a_continuation_that_comes_last_does_not_prevent_the_pack(server):
    server.ask(Want.EXIT + 1, 19)
    server.upgrade(range(12))
    server.finish([server.compiling[19, 1], *server.packing])
    assert server.packs == [set(range(12))]


def test_functions_that_get_hot_during_a_pack_come_with_the_next(server):
    server.upgrade(range(8))
    server.upgrade(range(8, 12))
    server.finish(server.packing)
    assert server.packs == [set(range(8)), set(range(12))]
