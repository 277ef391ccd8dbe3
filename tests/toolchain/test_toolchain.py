"""Finding and installing LLVM. `.ci/run` does a real installation; here only the download is replaced."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import MAIN, behaviour, cli, error_of, write

import rabbet
from rabbet.toolchain import discovery, installation, version
from rabbet.toolchain.tools import HOST_ARCHITECTURE, TOOLS


def mirror(toolchain, prefix):
    for real, folder in ((toolchain.library, "lib"), *((toolchain.tool(tool), "bin") for tool in TOOLS)):
        Path(prefix, folder).mkdir(parents=True, exist_ok=True)
        Path(prefix, folder, os.path.basename(real)).symlink_to(real)


@pytest.fixture
def downloads(toolchain, scratch, monkeypatch):
    """A machine with no LLVM, and the list of downloads made on it."""
    made = []

    def download(prefix, _):
        made.append(prefix)
        time.sleep(0.2)
        mirror(toolchain, prefix)

    monkeypatch.setattr(version, "SYSTEM_PREFIXES", ())
    monkeypatch.setattr(installation, "download_packages", download)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("XDG_DATA_HOME", str(scratch / "data"))
    for name in ("RABBET_LLVM", "RABBET_NO_DOWNLOAD"):
        monkeypatch.delenv(name, raising=False)
    return made


def test_two_at_once_install_once_and_say_so(downloads, capsys):
    with ThreadPoolExecutor(2) as threads:
        found = {future.result().prefix for future in [threads.submit(discovery.find_toolchain) for _ in range(2)]}
    assert downloads == [installation.own_prefix()]
    assert found == set(downloads)
    assert "installing LLVM 22" in capsys.readouterr().err


def test_an_interrupted_install_is_not_taken_for_a_whole_one(downloads, toolchain):
    mirror(toolchain, installation.own_prefix())
    assert discovery.existing_toolchain() is None
    assert discovery.find_toolchain().prefix == installation.own_prefix()
    assert len(downloads) == 1


def test_a_failed_download_is_a_clear_error(downloads, monkeypatch):
    def fail(*_):
        raise RuntimeError("no route")

    monkeypatch.setattr(installation, "download_packages", fail)
    with pytest.raises(rabbet.RabbetError, match=r"no route\n.*apt install"):
        discovery.find_toolchain()
    assert discovery.existing_toolchain() is None


def test_downloading_can_be_forbidden(downloads, monkeypatch):
    monkeypatch.setenv("RABBET_NO_DOWNLOAD", "1")
    with pytest.raises(rabbet.RabbetError, match="RABBET_NO_DOWNLOAD"):
        rabbet.build(rabbet.IR(MAIN), "program")
    assert downloads == []


def test_the_path_is_searched_past_an_old_llvm(downloads, toolchain, monkeypatch):
    write("old/bin/llc", "#!/bin/sh\necho LLVM version 14.0.6").chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.path.abspath('old/bin')}:{toolchain.prefix}/bin")
    assert os.path.samefile(discovery.find_toolchain().prefix, toolchain.prefix)


@pytest.mark.parametrize("is_beside", [True, False], ids=["in the multiarch directory", "where llc loads it"])
def test_a_prefix_without_the_development_links_is_found(downloads, toolchain, monkeypatch, is_beside):
    prefix = Path("usr/lib/llvm-22").absolute()
    mirror(toolchain, prefix)
    (link,) = (prefix / "lib").iterdir()
    link.unlink()
    library = Path(toolchain.library)
    if is_beside:
        library = prefix.parent / f"{HOST_ARCHITECTURE}-linux-gnu" / link.name
        library.parent.mkdir()
        library.symlink_to(toolchain.library)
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
