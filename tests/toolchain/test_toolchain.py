"""Finding and installing LLVM. `.ci/run` does a real installation; here only the download is replaced."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from support import MAIN, behaviour, cli, error_of, llvm, write

import rabbet
from rabbet.arch import HOST_PROCESSOR
from rabbet.cli import toolchain as command
from rabbet.tasks.cache.keys import software_digest
from rabbet.tasks.cluster import hosting
from rabbet.toolchain import discovery, downloading, locations, tuned, version
from rabbet.toolchain.tools import TOOLS

RELEASE = version.RELEASES[22]
OWN, TUNED = partial(locations.own_prefix, 22), tuned.library_name(RELEASE)


@pytest.fixture
def toolchain(toolchain):
    if toolchain.major != RELEASE.major:
        pytest.skip("these stand in for LLVM 22's downloads; test_versions.py has the others")
    return toolchain


def mirror(toolchain, prefix):
    for real, folder in ((toolchain.own_library, "lib"), *((toolchain.tool(tool), "bin") for tool in TOOLS)):
        Path(prefix, folder).mkdir(parents=True, exist_ok=True)
        Path(prefix, folder, os.path.basename(real)).symlink_to(real)


@pytest.fixture
def downloads(toolchain, scratch, monkeypatch):
    """A machine with no LLVM, and the list of downloads made on it."""
    made = []

    def download(prefix, *_):
        made.append(prefix)
        time.sleep(0.2)
        mirror(toolchain, prefix)

    monkeypatch.setattr(version, "SYSTEM_PREFIXES", ())
    monkeypatch.setattr(downloading, "download_packages", download)
    monkeypatch.setenv("RABBET_NO_TUNED_LLVM", "1")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("XDG_DATA_HOME", str(scratch / "data"))
    for name in ("RABBET_LLVM", "RABBET_NO_DOWNLOAD"):
        monkeypatch.delenv(name, raising=False)
    return made


def test_two_at_once_install_once_and_say_so(downloads, capsys):
    with ThreadPoolExecutor(2) as threads:
        found = {future.result().prefix for future in [threads.submit(discovery.find_toolchain) for _ in range(2)]}
    assert downloads == [OWN()]
    assert found == set(downloads)
    assert "installing LLVM 22" in capsys.readouterr().err


def test_an_interrupted_install_is_not_taken_for_a_whole_one(downloads, toolchain):
    mirror(toolchain, OWN())
    assert discovery.existing_toolchain() is None
    assert discovery.find_toolchain().prefix == OWN()
    assert len(downloads) == 1


def test_a_failed_download_is_a_clear_error(downloads, monkeypatch):
    def fail(*_):
        raise RuntimeError("no route")

    monkeypatch.setattr(downloading, "download_packages", fail)
    with pytest.raises(rabbet.RabbetError, match=r"no route\n.*apt install"):
        discovery.find_toolchain()
    assert discovery.existing_toolchain() is None


def test_downloading_can_be_forbidden(downloads, monkeypatch):
    monkeypatch.setenv("RABBET_NO_DOWNLOAD", "1")
    with pytest.raises(rabbet.RabbetError, match="RABBET_NO_DOWNLOAD"):
        rabbet.build(rabbet.IR(MAIN), "program")
    assert downloads == []


def test_the_path_is_searched_past_an_old_llvm(downloads, toolchain, monkeypatch):
    write("old/bin/clang", "#!/bin/sh\necho clang version 14.0.6").chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.path.abspath('old/bin')}:{toolchain.prefix}/bin")
    assert os.path.samefile(discovery.find_toolchain().prefix, toolchain.prefix)


@pytest.mark.parametrize("is_beside", [True, False], ids=["in the multiarch directory", "where clang loads it"])
def test_a_prefix_without_the_development_links_is_found(downloads, toolchain, monkeypatch, is_beside):
    prefix = Path("usr/lib/llvm-22").absolute()
    mirror(toolchain, prefix)
    (link,) = (prefix / "lib").iterdir()
    link.unlink()
    library = Path(toolchain.own_library)
    if is_beside:
        library = prefix.parent / f"{HOST_PROCESSOR}-linux-gnu" / link.name
        library.parent.mkdir()
        library.symlink_to(toolchain.own_library)
    monkeypatch.setattr(version, "SYSTEM_PREFIXES", (str(prefix),))
    found = discovery.find_toolchain()
    assert (found.prefix, downloads) == (str(prefix), [])
    assert found.library == str(library) if is_beside else library.samefile(found.library)
    rabbet.build(rabbet.IR(MAIN), "program")
    assert behaviour("program")[0] == 7


def test_rabbet_llvm_comes_first_and_is_checked(toolchain, monkeypatch):
    monkeypatch.setenv("RABBET_LLVM", toolchain.prefix)
    assert cli("build", write("main.ll", MAIN), "-o", "program").returncode == 0
    assert behaviour("program")[0] == 7

    monkeypatch.setenv("RABBET_LLVM", "mine")
    assert "has no lib/libLLVM" in error_of(cli("toolchain", "show"))
    mirror(toolchain, "mine")
    assert cli("toolchain", "show", "--prefix").stdout.decode().strip() == os.path.abspath("mine")
    os.unlink("mine/bin/llc")
    write("mine/bin/llc", "#!/bin/sh\necho LLVM version 14.0.6").chmod(0o755)
    assert "llc' is not from LLVM 22" in error_of(cli("toolchain", "show"))


@pytest.fixture
def tuned_downloads(scratch, monkeypatch):
    """The list of downloads of the tuned library. They bring tiny libraries under the real ones' names."""
    allocating = ("malloc", "calloc", "realloc", "aligned_alloc", "strdup", "free", "option_set")
    contents = {
        "rust": (TUNED, "void LLVMContextCreate(void) {}"),
        "mimalloc": (tuned.ALLOCATOR, "".join(f"void mi_{name}(void) {{}}" for name in allocating)),
    }
    for name, source in contents.values():
        llvm("clang", "-shared", "-nostdlib", "-fuse-ld=lld", f"-Wl,-soname,{name}", write("a.c", source), "-o", name)
    made = []

    def unpack(releases, downloads):
        made.append(downloads)
        for package, _ in releases:
            name = contents[package][0]
            write(f"{downloads}/{package}/lib/{name}", Path(name).read_bytes())
            write(f"{downloads}/{package}/info/licenses/LICENSE", "")
            write(f"{downloads}/{package}/bin/large", "")
        time.sleep(0.1)
        return [f"{package} {len(made)}" for package, _ in releases]

    monkeypatch.setattr(downloading, "unpack_packages", unpack)
    monkeypatch.setenv("XDG_DATA_HOME", str(scratch / "data"))
    for name in ("RABBET_LLVM", "RABBET_NO_DOWNLOAD", "RABBET_NO_TUNED_LLVM"):
        monkeypatch.delenv(name, raising=False)
    return made


def test_the_tuned_library_is_installed_once_and_used_from_then_on(tuned_downloads, scratch, capsys):
    before = discovery.find_toolchain()
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(command.run, [["install", "--fast"]] * 2))
    after = discovery.find_toolchain()
    assert (len(tuned_downloads), after.prefix, after.own_library) == (1, before.prefix, before.library)
    assert f"library: {scratch}/data/rabbet/tuned-llvm-22/{TUNED}\n" in capsys.readouterr().out
    assert set(os.listdir(after.tuned)) == {TUNED, tuned.ALLOCATOR, tuned.LOADER, tuned.MANIFEST, "licenses"}
    assert not os.path.exists(tuned_downloads[0])
    assert software_digest(after) != software_digest(before)
    assert "with the tuned library" in hosting.describe(after)["LLVM"] != hosting.describe(before)["LLVM"]

    # A damaged one is replaced, and other packages make other keys.
    digest = software_digest(after)
    os.unlink(after.library)
    assert "toolchain install --fast" in error_of(cli("build", write("main.ll", MAIN), "-o", "program"))
    command.run(["install", "--fast"])
    assert os.path.exists(after.library)
    assert software_digest(after) != digest


@pytest.mark.parametrize("variable", ["RABBET_LLVM", "RABBET_NO_TUNED_LLVM"])
def test_the_tuned_library_can_be_overridden(tuned_downloads, monkeypatch, capsys, variable):
    own = discovery.find_toolchain()
    monkeypatch.setenv(variable, own.prefix if variable == "RABBET_LLVM" else "1")
    command.run(["install", "--fast"])
    said = capsys.readouterr()
    assert f"not used while {variable} is set" in said.err
    assert f"tuned:   no; {variable} is set" in said.out
    assert discovery.find_toolchain() == own


def test_a_tuned_library_that_does_not_load_is_not_kept(tuned_downloads, scratch):
    source = write("a.c", "extern int missing; int LLVMContextCreate(void) { return missing; }")
    llvm("clang", "-shared", "-fPIC", "-nostdlib", "-fuse-ld=lld", source, "-o", TUNED)
    with pytest.raises(rabbet.RabbetError, match=r"does not work on this machine.*missing"):
        command.run(["install", "--fast"])
    assert [name for name in os.listdir(scratch / "data/rabbet") if not name.endswith(".lock")] == []


def test_downloading_the_tuned_library_can_be_forbidden(tuned_downloads, monkeypatch):
    monkeypatch.setenv("RABBET_NO_DOWNLOAD", "1")
    assert "RABBET_NO_DOWNLOAD" in error_of(cli("toolchain", "install", "--fast"))
    assert "--fast goes with install" in error_of(cli("toolchain", "show", "--fast"), 2)


def test_rabbets_own_toolchain_includes_the_tuned_library(tuned_downloads, downloads, monkeypatch):
    monkeypatch.delenv("RABBET_NO_TUNED_LLVM")
    own = discovery.find_toolchain()
    assert (own.prefix, own.tuned) == (OWN(), tuned.directory_in(locations.data_directory(), RELEASE))
    os.mkdir(os.path.join(own.prefix, "conda-meta"))
    monkeypatch.setenv("RABBET_LLVM", own.prefix)
    monkeypatch.setenv("XDG_DATA_HOME", os.path.abspath("elsewhere"))
    assert discovery.find_toolchain() == own


def test_rabbets_own_toolchain_does_without_a_tuned_library_that_fails(tuned_downloads, downloads, monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("no route")

    monkeypatch.delenv("RABBET_NO_TUNED_LLVM")
    monkeypatch.setattr(downloading, "unpack_packages", fail)
    assert discovery.find_toolchain().tuned == ""
    assert "no route; builds will be slower" in capsys.readouterr().err
