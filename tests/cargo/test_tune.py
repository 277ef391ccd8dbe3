"""`cargo rabbet tune` and `RABBET_USE_PROFILE`, on `workspace/`."""

import os
import subprocess
from pathlib import Path

import pytest
from cargo_workspace import APP, cargo, edit, workspace  # noqa: F401
from support import behaviour, needs, symbols

import rabbet

pytestmark = needs("cargo")
PROGRAM = Path("target/release/my-app")
WITH_LLVM = {"RABBET_LLVM": os.environ.get("RABBET_LLVM", "")}


def built(**environment):
    return cargo("rabbet", "build", *APP, **WITH_LLVM, **environment).stderr, PROGRAM.read_bytes()


def test_a_program_is_tuned_and_its_profile_makes_the_same_again():
    cargo("build", *APP)
    plain, expected = PROGRAM.read_bytes(), [behaviour(PROGRAM), behaviour(PROGRAM, "x")]
    training = ("--train", "{}; test $? = 3", "--save-profile", "app.profile", "--measure", "0")
    done = cargo("rabbet", "tune", "-p", "my-app", *training, **WITH_LLVM)
    assert (done.stdout.split("\n")[0], done.stderr) == (f"tuned: {PROGRAM}", "")
    tuned = PROGRAM.read_bytes()
    assert [behaviour(PROGRAM), behaviour(PROGRAM, "x")] == expected
    assert any(name.endswith(".cold") for name in symbols(PROGRAM))
    assert rabbet.Profile.load("app.profile").programs == ["my_app"]

    assert built()[1] == plain
    assert built(RABBET_USE_PROFILE="app.profile")[1] == tuned
    assert "Compiling" not in built(RABBET_USE_PROFILE="app.profile")[0]


@pytest.mark.slow
def test_a_profile_serves_after_an_edit_and_a_new_one_is_noticed():
    training = ("rabbet", "tune", *APP, "--save-profile", "p", "--measure", "0", "--train")
    cargo(*training, "{}; true", **WITH_LLVM)
    os.rename("p", "first")
    cargo(*training, "{} x; true", **WITH_LLVM)
    second = built(RABBET_USE_PROFILE="p")[1]
    os.rename("first", "p")
    assert built(RABBET_USE_PROFILE="p")[1] != second
    edit("app/src/main.rs", "let _guard = Guard;", 'let _guard = Guard; if at > 7 { println!("many") }')
    assert "the profile is stale for" in built(RABBET_USE_PROFILE="p")[0]
    assert subprocess.run([PROGRAM], capture_output=True).returncode == 3


def test_mistakes_are_named():
    profile = str(Path(__file__).parent.parent / "layout/samples/version-2-tuned.profile")
    done = cargo(
        "rabbet", "build", *APP, "--target-dir=other", RABBET_USE_PROFILE=profile, CARGO_PROFILE_RELEASE_LTO="off"
    )
    assert "not applied without LTO" in done.stderr
    assert "there is no 'p'" in cargo("rabbet", "build", *APP, status=1, RABBET_USE_PROFILE="p").stderr
    assert "cargo rabbet tune --help" in cargo("rabbet", "tune", status=2).stderr
    done = cargo("rabbet", "tune", "--train", "{}", *APP, status=1, CARGO_PROFILE_RELEASE_LTO="off", **WITH_LLVM)
    assert 'must have `lto = "fat"`' in done.stderr
