"""Reading a command of clang's that compiles or links CUDA or HIP."""

import os
import re
from typing import NamedTuple

from rabbet.system.errors import HandOver, RabbetError
from rabbet.toolchain.cuda import find_cuda
from rabbet.toolchain.dependency_files import DEPENDENCY_FLAGS

_LANGUAGES = {".cu": "cuda", ".hip": "hip"}
_OF_A_DEVICE_LINK = re.compile(r"--offload-link|--hip-link|-fgpu-rdc|(-l|(.*/)?lib)(cudart|amdhip64).*")
_WITH_VALUE = {
    "-o", "-x", "-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros", "-MF", "-MT", "-MQ",
    "-L", "-l", "-Xlinker", "-u", "-z", "-mllvm", "-Xclang", "-target", "-isysroot", "-Xarch_host", "-Xarch_device",
}  # fmt: skip
# Their whole effect is on the front end, or is written in the IR.
_IN_THE_IR = re.compile(
    r"-([DUI]|isystem|iquote|idirafter|include|imacros).*|-std=.*|-w|-W(?![alp],).*|-pedantic(-errors)?|-pthread|-pipe|-fopenmp"
    r"|-g([0-3]|gdb[0-3]?|line-tables-only|dwarf(-\d)?)?|-f(PIC|pic|PIE|pie)|-fvisibility.*|-Qunused-arguments"
    r"|-m(arch|tune|code-object-version)=.*|-m(no-)?(sse|ssse|avx|fma|bmi|f16c|popcnt|lzcnt|wavefrontsize64)[\w.]*|-m64"
    r"|-f(no-)?(exceptions|rtti|strict-aliasing|math-errno|wrapv|fast-math|omit-frame-pointer|(un)?signed-char)"
    r"|-f(no-)?(color-diagnostics|diagnostics-.*|stack-protector.*|gpu-flush-denormals-to-zero|sized-deallocation)"
    r"|-f(fp-contract|gpu-default-stream|error-limit|template-depth|constexpr-\w+|(file|macro|debug)-prefix-map)=.*"
    r"|--(rocm-path|rocm-device-lib-path|hip-path|hip-device-lib-path|hip-version)=.*"
    r"|-no(gpu|cuda)(inc|lib)|--no-cuda-version-check"
)
_FOR_THE_LINKER = re.compile(
    r"-[lL].*|-Wl,.*|-Xlinker|-u|-z|-shared|-rdynamic|-no-hip-rt|--?(rtlib|unwindlib)=.*|-fuse-ld=.*|--(offload|hip)-link"
)
_READ_ELSEWHERE = ("-x", "--cuda-path=", "--cuda-include-ptx=", "--no-cuda-include-ptx=")
_TARGET = re.compile(r"--(?:offload|cuda-gpu)-arch=(.*)")
_LEVEL = re.compile(r"-O([0-3sz]?)")


class Compilation(NamedTuple):
    """A command with CUDA or HIP sources, all of whose flags Rabbet can follow."""

    sources: list[str]
    platform: str
    targets: list[str]
    level: str
    is_relocatable: bool
    toolkit: str | None
    with_ptx: list[str]
    flags: list[str]
    dependency_flags: list[str]
    output: str
    """Of `-c`. Empty for a command that also links."""
    link_arguments: list[str]
    """The whole command, without `-x`."""


def languages_in(arguments: list[str]) -> dict[str, str]:
    """`cuda` or `hip`, for each source that is either."""
    found, chosen = {}, "none"
    for flag, value in _with_values(arguments):
        if flag.startswith("-x"):
            chosen = value or flag[2:]
        elif not flag.startswith("-"):
            found[flag] = _LANGUAGES.get(os.path.splitext(flag)[1], "") if chosen == "none" else chosen
    return {source: language for source, language in found.items() if language in _LANGUAGES.values()}


def may_link_devices(arguments: list[str]) -> bool:
    """Only then is it worth opening the objects."""
    return "-c" not in arguments and any(map(_OF_A_DEVICE_LINK.fullmatch, arguments))


def flags_for_toolkit(arguments: list[str]) -> tuple[list[str], list[str]]:
    """To go before and behind a command's own, also if it is left to clang, which would not find all of the toolkit."""
    if "cuda" not in languages_in(arguments).values() or not {"-nocudainc", "-nogpuinc"}.isdisjoint(arguments):
        return [], []
    try:
        toolkit = find_cuda(toolkit_in(arguments))
    except RabbetError:
        return [], []
    before = ["--start-no-unused-arguments", *toolkit.flags_for_clang, "--end-no-unused-arguments"]
    # An older CMake identifies the compiler only with sm_52, which CUDA 13 has dropped. Answer with nvcc's default.
    is_probe = "--cuda-gpu-arch=sm_52" in arguments and "CMakeCUDACompilerId.cu" in arguments
    if is_probe and (oldest := toolkit.oldest_target()) > 52:
        return before, ["--no-cuda-gpu-arch=sm_52", f"--cuda-gpu-arch=sm_{oldest}"]
    return before, []


def toolkit_in(arguments: list[str]) -> str | None:
    return next((word.partition("=")[2] for word in reversed(arguments) if word.startswith("--cuda-path=")), None)


def read_compilation(arguments: list[str]) -> Compilation:
    """Raises HandOver. It has no reason where the user asks for no optimization."""
    languages, is_linking = languages_in(arguments), "-c" not in arguments
    flags, dependencies, targets, level, unknown = list[str](), list[str](), list[str](), "0", list[str]()
    others, may_be_unused = list[str](), is_linking or not treats_warnings_as_errors(arguments)
    for flag, value in _with_values(arguments):
        words = [flag, value] if flag in _WITH_VALUE else [flag]
        if found := _TARGET.fullmatch(flag):
            targets.append(found[1])
        elif found := _LEVEL.fullmatch(flag):
            level = found[1] or "1"
        elif DEPENDENCY_FLAGS.fullmatch(flag) and not is_linking:
            dependencies += words
        elif _IN_THE_IR.fullmatch(value if flag.startswith("-Xarch_") and "contract" not in value else flag):
            flags += words
        elif not flag.startswith("-") and flag not in languages and not _is_for_the_link(flag):
            others.append(flag)
        elif not (flag in languages or _is_read_elsewhere(flag) or (may_be_unused and _is_for_the_link(flag))):
            unknown.append(" ".join(words))
    if level == "0":
        raise HandOver
    if others:
        raise HandOver(f"{others[0]} is compiled by the same command; compile it apart, with -c")
    if unknown:
        raise HandOver(f"{unknown[0]} is not known to work with Rabbet's offloading")
    if len(set(languages.values())) > 1 or (len(languages) > 1 and not is_linking) or not targets:
        raise HandOver("Rabbet's offloading takes --offload-arch, and with -c one source")
    (source, platform), *_ = languages.items()
    named = [value for flag, value in _with_values(arguments) if flag == "-o"]
    output = "" if is_linking else (named or [os.path.splitext(os.path.basename(source))[0] + ".o"])[-1]
    choices = [word for word in arguments if word in ("-fgpu-rdc", "-fno-gpu-rdc")]
    rest = [word for flag, value in _with_values(arguments) if flag[:2] != "-x" for word in (flag, value) if word]
    return Compilation(
        list(languages), platform, targets, level, choices[-1:] == ["-fgpu-rdc"], toolkit_in(arguments),
        _targets_with_ptx(arguments, targets), flags, dependencies, output, rest,
    )  # fmt: skip


def treats_warnings_as_errors(arguments: list[str]) -> bool:
    return any(word.startswith("-Werror") for word in arguments)


def without_device_link(arguments: list[str]) -> list[str]:
    """With these, clang would list the jobs that link device code."""
    dropped = ("--offload-link", "--hip-link", "-fgpu-rdc", "--offload-new-driver")
    return [word for word in arguments if word not in dropped and not _TARGET.fullmatch(word)]


def _with_values(arguments: list[str]) -> list[tuple[str, str]]:
    remaining = iter(arguments)
    pairs = ((word, next(remaining, "") if word in _WITH_VALUE else "") for word in remaining)
    return [("-o", word[2:]) if re.fullmatch(r"-o(?!bj).+", word) else (word, value) for word, value in pairs]


def _is_read_elsewhere(flag: str) -> bool:
    return flag in ("-c", "-o", "-fgpu-rdc", "-fno-gpu-rdc") or flag.startswith(_READ_ELSEWHERE)


def _is_for_the_link(word: str) -> bool:
    return bool(_FOR_THE_LINKER.fullmatch(word) or re.fullmatch(r"[^-].*\.(o|a|so[.\d]*)", word))


def _targets_with_ptx(arguments: list[str], targets: list[str]) -> list[str]:
    """The last flag that names a target, or `all`, decides."""
    choices = [found for word in arguments if (found := re.fullmatch("--(no-)?cuda-include-ptx=(.*)", word))]
    last = {each: found for found in choices for each in ",".join(targets).split(",") if found[2] in (each, "all")}
    return [target for target, found in last.items() if not found[1]]
