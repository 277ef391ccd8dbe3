"""Running cargo in a copy of `cargo/workspace/`. The tests share a cache, which spares them most of `std`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import write

APP = ("--release", "-p", "my-app")


@pytest.fixture(autouse=True)
def workspace(tmp_path_factory, monkeypatch):
    shutil.copytree(Path(__file__).with_name("cargo") / "workspace", ".", dirs_exist_ok=True)
    monkeypatch.setenv("RABBET_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cargo cache"))
    monkeypatch.setenv("RABBET_STATS", os.path.abspath("stats"))
    monkeypatch.setenv("CARGO_NET_OFFLINE", "true")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def cargo(*arguments, status=0, **environment):
    environment.setdefault("RABBET_LLVM", "/nowhere")  # Without a profile, it needs no LLVM but Rust's.
    done = subprocess.run(["cargo", *arguments], capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == status, done.stderr
    return done


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    write(path, text.replace(old, new, 1))
