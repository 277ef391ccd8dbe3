"""Real build systems, unchanged, with `rabbet-cc` as their compiler."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import CC, CXX, behaviour, write

import programs
from rabbet.tasks.cache.store import Store

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    assert "rabbet: warning" not in done.stderr
    return done.stdout


def was_cut():
    return Store.from_environment().usage().entries > 10


@pytest.mark.parametrize("flags", ["", "-flto", "-flto=thin -g"])
def test_lua_with_make(flags):
    shutil.copytree(programs.lua_sources(), "lua")
    compiler = write("cc", f'#!/bin/sh\nRABBET_STATS=stats-$$.json exec "{CC}" "$@"\n').absolute()
    compiler.chmod(0o755)
    run("make", "-j3", "-C", "lua", "posix", f"CC={compiler}", f"MYCFLAGS={flags}", f"MYLDFLAGS={flags}")
    reports = [json.loads(path.read_text()) for path in Path("lua").rglob("stats-*.json")]
    # Each of Lua's files is too small to be cut, but not the whole program.
    assert any(report["parts"] > 1 for report in reports) == ("-flto" in flags)
    assert not any(report["fallbacks"] for report in reports)
    run(*programs.tool("clang"), programs.lua(), "-lm", "-o", "expected")
    assert behaviour("lua/src/lua", programs.LUA_WORKLOAD) == behaviour("expected", programs.LUA_WORKLOAD)


def test_sqlite_with_configure():
    shutil.copytree(programs.sqlite_sources(), "sqlite")
    findings = []
    for compiler in (" ".join(programs.tool("clang")), CC):
        said = run("./configure", f"CC={compiler}", "--disable-tcl", cwd="sqlite")
        findings.append(said.replace(compiler, "cc"))
    assert findings[0] == findings[1]
    run("make", "-j3", "sqlite3", "libsqlite3.la", cwd="sqlite")
    assert was_cut()
    query = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 100) select sum(i) from n"
    assert run("sqlite/sqlite3", ":memory:", query) == "5050\n"
    assert "sqlite3_open" in run("nm", "-D", "--defined-only", "sqlite/.libs/libsqlite3.so").split()


@pytest.mark.parametrize("lto", ["OFF", "ON"])
def test_googletest_with_cmake_and_ninja(lto):
    settings = ["-DCMAKE_BUILD_TYPE=Release", "-DBUILD_GMOCK=OFF", "-Dgtest_build_samples=ON"]
    settings += [f"-DCMAKE_INTERPROCEDURAL_OPTIMIZATION={lto}", "-DCMAKE_POLICY_DEFAULT_CMP0069=NEW"]
    run("cmake", "-GNinja", "-Bout", *settings, programs.googletest_sources(), env={**os.environ, "CC": CC, "CXX": CXX})
    samples = [f"sample{number}_unittest" for number in (1, 6, 8)]
    run("ninja", "-C", "out", *samples)
    assert was_cut()
    for sample in samples:
        assert "[  PASSED  ]" in run(f"out/googletest/{sample}")
    assert "no work to do" in run("ninja", "-C", "out", *samples)
