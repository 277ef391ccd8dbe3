"""Programs that use the real toolkit must start on a GPU, and print there what clang's builds of them print."""

import re
from pathlib import Path

import pytest
from offloading import ARCHITECTURE, HERE, needs_gpu
from support import behaviour

from programs import run
from programs.gpu import clang_for_cuda, cuobjdump
from rabbet.offload import build


def resources_of(program, kernel):
    """The registers and the bytes of stack of each of its versions."""
    usage = cuobjdump("--dump-resource-usage", program)
    return [tuple(map(int, each)) for each in re.findall(rf"Function _Z\d+{kernel}\S+\s+REG:(\d+) STACK:(\d+)", usage)]


def test_a_version_for_any_block_size_gets_the_registers_that_the_general_kernel_may_have():
    source = HERE / "programs/language.cu"
    run(*clang_for_cuda("sm_90", Path.cwd(), source), "-o", "stock")
    build(source, "ours", offload_arch="sm_90")
    ((general, _),), ((registers, spilled),) = resources_of("stock", "hungry"), resources_of("ours", "hungry")
    assert 64 < registers <= -(-general // 8) * 8
    assert not spilled
    assert max(resources_of("ours", "crowded"))[0] in range(57, 65)


@needs_gpu
@pytest.mark.filterwarnings("ignore:.*loop not unrolled")  # So says clang too, of CUB.
@pytest.mark.parametrize("options", [{}, {"debug": True}, {"opt_level": 1}], ids=str)
@pytest.mark.parametrize("source", sorted((HERE / "programs").glob("*.cu")), ids=lambda path: path.stem)
def test_like_clangs(source, options):
    run(*clang_for_cuda(ARCHITECTURE, Path.cwd(), source), "-o", "stock")
    report = build(source, "ours", offload_arch=ARCHITECTURE, **options).report
    status, output = behaviour("stock")
    assert (status, bool(output)) == (0, True), output
    assert behaviour("ours") == (status, output)
    assert any(launch.constants or launch.block for launch in report.launches)
