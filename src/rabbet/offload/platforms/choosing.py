"""Which platform a build is for."""

import re
from collections.abc import Sequence

from rabbet.arch import HOST_TRIPLE
from rabbet.arch.triples import are_for_one_machine
from rabbet.inputs.sources import Format, Input, is_merged
from rabbet.linker.line import LinkLine
from rabbet.linker.options import Product
from rabbet.offload.platforms.cuda import Cuda
from rabbet.offload.platforms.hip import INCLUDES_HIP, Hip
from rabbet.offload.platforms.interface import GPU_SUFFIXES, Platform, Setting
from rabbet.offload.platforms.openmp import OpenMP
from rabbet.system.errors import UsageError, warn
from rabbet.system.files import read_file
from rabbet.toolchain.rocm import find_rocm, hip_runtime_in

PLATFORMS: dict[str, type[Cuda | Hip | OpenMP]] = {"cuda": Cuda, "hip": Hip, "openmp": OpenMP}
TARGETS = {"cuda": re.compile(r"sm_\d+[a-z]?"), "hip": re.compile(r"gfx\w+(:\w+[+-])*")}

_TARGET_REGION = re.compile(rb"\bomp\s+((begin\s+)?declare\s+)?target\b")


def checked_targets(names: Sequence[str]) -> list[str]:
    targets = []
    for name in filter(None, ",".join(names).split(",")):
        is_host = are_for_one_machine(name, HOST_TRIPLE) and name.endswith("-gnu")
        if not is_host and not any(pattern.fullmatch(name) for pattern in TARGETS.values()):
            raise UsageError(
                f"cannot build for '{name}': choose one like sm_80 for an NVIDIA GPU, one like gfx90a for an AMD GPU, "
                f"or {HOST_TRIPLE} for OpenMP on this processor"
            )
        targets.append(HOST_TRIPLE if is_host else name)
    return list(dict.fromkeys(targets))


def platform_for(line: LinkLine, setting: Setting, of_objects: str) -> Platform:
    """`of_objects` is the platform of the line's objects that carry IR, if there are any with device code."""
    if of_objects:
        return PLATFORMS[of_objects](setting)
    if HOST_TRIPLE in setting.targets or _is_openmp(line.code_inputs, setting):
        return OpenMP(setting)
    if all(map(TARGETS["cuda"].fullmatch, setting.targets)):
        return Cuda(setting)
    if not all(map(TARGETS["hip"].fullmatch, setting.targets)):
        raise UsageError("only OpenMP takes the GPUs of NVIDIA and of AMD in one program")
    if setting.options.product is Product.OBJECT or line.native_inputs or line.libraries:
        return Hip(setting)
    if len(setting.targets) > 1 and hip_runtime_in(find_rocm()):
        return Hip(setting)
    if len(setting.targets) > 1:
        warn("without HIP's runtime the output is no program, but a bundle of code objects; install ROCm")
    elif setting.options.product is Product.SHARED_LIBRARY:
        warn("the output is the device's code object; add -lamdhip64 for a shared library of the host's")
    return Hip(setting, leaves_out_host=True)


def _is_openmp(inputs: Sequence[Input], setting: Setting) -> bool:
    """With a GPU as the target. For AMD's, a source like `a.cpp` may also be HIP's."""
    if any(map(is_merged, inputs)):
        return any(b"__tgt_target_kernel" in item.content for item in inputs)
    if any(item.name.endswith(GPU_SUFFIXES) for item in inputs):
        return False
    texts = [read_file(item.name) for item in inputs if item.format is Format.SOURCE]
    if any(b"__global__" in text or INCLUDES_HIP.search(text) for text in texts):
        return False
    return "-fopenmp" in setting.options.sources.other_flags or any(map(_TARGET_REGION.search, texts))
