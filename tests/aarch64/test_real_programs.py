"""Lua and SQLite for AArch64, through each job that takes a target."""

import re
import shlex
from functools import cache

import pytest
from drivers import linked_by_rabbet
from emulation import NEEDS_QEMU, QEMU, TARGET, TRIPLE, by_clang, emulated
from stock_tools import needs_lld
from support import llvm

import programs
import rabbet

pytestmark = [*NEEDS_QEMU, pytest.mark.slow, pytest.mark.parametrize("name", ["lua", "sqlite"])]
FILES = {"lua": programs.lua_files, "sqlite": programs.sqlite_files}
WORKLOADS = {"lua": [str(programs.LUA_WORKLOAD)], "sqlite": ["--size", "3", "--verify", "--memdb"]}


def without_times(outcome):
    return outcome[0], re.sub(rb" *\d+\.\d+s", b"", outcome[1])


def result(program, name, **settings):
    return without_times(emulated(program, *WORKLOADS[name], **settings))


@cache
def expected(name):
    paths, flags = FILES[name]()
    outcome = without_times(by_clang(*paths, *flags, running=WORKLOADS[name]))
    assert outcome[0] == 0
    return outcome


@cache
def module(name):
    paths, flags = FILES[name]()
    unoptimized = [TARGET, "-g", "-O2", "-Xclang", "-disable-llvm-passes", "-c", "-emit-llvm", *flags, "-o", "-"]
    return rabbet.link([llvm("clang", *unoptimized, path) for path in paths])


def test_building(name):
    assert rabbet.build(module(name), "built").parts > 8
    assert result("built", name) == expected(name)
    llvm("llvm-dwarfdump", "--verify", "--quiet", "built")


@needs_lld
def test_lto(name):
    paths, flags = FILES[name]()
    assert linked_by_rabbet(TARGET, "-flto", *flags, *paths, "-lm", "-o", "linked") > 8
    assert result("linked", name) == expected(name)


def test_tuning(name):
    train = f"{shlex.join(QEMU)} {{}} {shlex.join(WORKLOADS[name])}"
    tuned = rabbet.tune(module(name), "tuned", train=train, measure=0)
    assert tuned.profile.ir_counts
    assert tuned.taken_branches[1] < tuned.taken_branches[0]
    assert result("tuned", name) == expected(name)


def test_a_twin(name):
    rabbet.build(rabbet.twin(module(name), stackmaps=name == "lua"), "twin", optimize="none", target=TRIPLE)
    assert result("twin", name) == expected(name)
    few = {"lua": ["-e", "for i = 1, 9 do print(('x'):rep(i)) end"], "sqlite": ["--size", "1", "--testset", "cte"]}
    traced = without_times(emulated("twin", *few[name], RABBET_TRACE_START="1"))
    assert traced == without_times(emulated("twin", *few[name]))
    assert rabbet.Trace.load("rabbet.trace").threads == [0]
