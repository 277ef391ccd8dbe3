"""The flags of `clang -cc1`, as settings for libLLVM's own optimizer and code generator.

This follows `initTargetOptions` and `RunOptimizationPipeline` in clang's `BackendUtil.cpp`. Every flag must be known:
either it has an equal among llc's, or clang's front end has put all of its effect into the IR. Any other leaves the
work to clang.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from rabbet import arch
from rabbet.codegen.llvm_flags import works_in_worker

_LEVELS = {"-O0": 0, "-O1": 1, "-O2": 2, "-O3": 3, "-Os": 2, "-Oz": 2}
# Where llc's default is not clang's, or depends on the target.
_CLANGS_DEFAULTS = (
    "-relocation-model=pic", "-data-sections=0", "-emulated-tls=0", "-enable-tlsdesc=0", "-enable-no-trapping-fp-math",
)  # fmt: skip
_FOR_LLC = {
    "-ffunction-sections": "-function-sections",
    "-fdata-sections": "-data-sections",
    "-fno-unique-section-names": "-unique-section-names=0",
    "-fseparate-named-sections": "-separate-named-sections",
    "-faddrsig": "-addrsig",
    "-fno-use-init-array": "-use-ctors",
    "-fno-zero-initialized-in-bss": "-nozero-initialized-in-bss",
    "-femulated-tls": "-emulated-tls",
    "-enable-tlsdesc": "-enable-tlsdesc",
    "-fstack-size-section": "-stack-size-section",
    "-fforce-dwarf-frame": "-force-dwarf-frame-section",
    "-gstrict-dwarf": "-strict-dwarf",
    "-gdwarf64": "-dwarf64",
    "-mrelax-relocations=no": "-x86-relax-relocations=0",
}
_FOR_LLC_WITH_VALUE = {
    "-mrelocation-model": "-relocation-model",
    "-target-cpu": "-mcpu",
    "-target-feature": "-mattr",
    "-target-abi": "-target-abi",
    "-debugger-tuning": "-debugger-tune",
    "-falign-loops": "-align-loops",
    "-mcmodel": "-code-model",
}
_READ_BELOW = {*_LEVELS, "-triple", "-vectorize-loops", "-vectorize-slp", "-funroll-loops", "-fno-unroll-loops"}
# The value of these is the next word.
_SEPARATE = """
    -triple -mllvm -mrelocation-model -target-cpu -target-feature -target-abi -tune-cpu -pic-level -ferror-limit
    -stack-protector -stack-protector-buffer-size -function-alignment -fbracket-depth -ftabstop
""".split()  # noqa: SIM905
# These are about the language or messages, or become attributes, metadata and flags of the module.
_ALL_IN_THE_IR = """
    -disable-free -clear-ast-before-backend -disable-llvm-verifier -discard-value-names -fno-verbose-asm
    -w -pedantic -pedantic-errors -ferror-limit -fno-caret-diagnostics -fno-show-column -fno-spell-checking
    -fno-diagnostics-show-option -fdiagnostics-absolute-paths -ftemplate-backtrace-limit -fmacro-backtrace-limit
    -nostdsysteminc -nostdinc++ -nobuiltininc -undef -pthread -static-define -fdeprecated-macro -fdwarf2-cfi-asm
    -std -fgnuc-version -fgnu89-inline -fgnu-keywords -fno-gnu-keywords -ftrigraphs -fms-extensions -fchar8_t
    -fno-char8_t -fskip-odr-check-in-gmf -fno-implicit-modules -ftemplate-depth -fconstexpr-depth
    -fconstexpr-steps -fbracket-depth -fsized-deallocation -fno-sized-deallocation -faligned-allocation
    -fexceptions -fcxx-exceptions -fno-rtti -fno-threadsafe-statics -fno-use-cxa-atexit -mconstructor-aliases
    -fno-elide-constructors -fno-access-control -fno-signed-char -fshort-enums -fwchar-type -fno-signed-wchar -fcommon
    -ffreestanding -fno-builtin -fwrapv -fwrapv-pointer -ftrapv -relaxed-aliasing -fstrict-enums -fstrict-flex-arrays
    -fno-delete-null-pointer-checks -fno-strict-return -ffinite-loops -fno-finite-loops -fmerge-all-constants
    -ftrivial-auto-var-init -fzero-call-used-regs -fno-inline -fno-inline-functions -finline-functions -fno-jump-tables
    -fno-optimize-sibling-calls -Qn -fopenmp -fopenmp-simd
    -pic-level -pic-is-pie -fno-plt -fsemantic-interposition -fhalf-no-semantic-interposition -ftls-model
    -fvisibility -fvisibility-inlines-hidden -fdirect-access-external-data -fno-direct-access-external-data
    -tune-cpu -mprefer-vector-width -mframe-pointer -funwind-tables -function-alignment -disable-red-zone
    -mstackrealign -no-implicit-float -stack-protector -stack-protector-buffer-size -fstack-clash-protection
    -fcf-protection -msign-return-address -msign-return-address-key -mbranch-target-enforce -mguarded-control-stack
    -fmath-errno -ffp-contract -fno-rounding-math -frounding-math -ffp-exception-behavior -ffast-math -ffinite-math-only
    -menable-no-infs -menable-no-nans -fapprox-func -funsafe-math-optimizations -fno-signed-zeros -mreassociate
    -freciprocal-math -complex-range -fdenormal-fp-math
    -debug-info-kind -dwarf-version -gkey-instructions -gno-column-info -ggnu-pubnames -gpubnames
    -gsimple-template-names -debug-forward-template-params -gtemplate-alias -dwarf-explicit-import
    -ffloat16-excess-precision -fbfloat16-excess-precision -fdiagnostics-show-template-tree -fansi-escape-codes
    -fdollars-in-identifiers -ftabstop
""".split()  # noqa: SIM905
_ALL_IN_THE_IR_PREFIXES = ("-W", "-fno-builtin-")
# These add passes to the optimizer, and do nothing to the code generator.
_INSTRUMENTING = ("-fsanitize", "-fno-sanitize", "-fno-assume-sane-operator-new")
_WITH_CALL_SITES = {"constructor", "limited", "standalone", "unused-types"}


class Settings(NamedTuple):
    """How libLLVM does what clang's back end would."""

    level: int
    """The code generator's."""
    llvm_flags: tuple[str, ...]
    pipeline: str
    """Empty if only clang can set the optimizer up like this."""
    unrolls: bool


def as_clang_flag(llc_flag: str) -> list[str]:
    """The way back, for `clang -cc1`."""
    name, _, value = llc_flag.partition("=")
    if plain := next((clangs for clangs, llcs in _FOR_LLC.items() if llcs == llc_flag), None):
        return [plain]
    if with_value := next((clangs for clangs, llcs in _FOR_LLC_WITH_VALUE.items() if llcs == name), None):
        return [with_value, value] if with_value in _SEPARATE else [f"{with_value}={value}"]
    return ["-mllvm", llc_flag]


@cache
def settings_for(clang_flags: tuple[str, ...]) -> Settings | None:
    """None if a flag is not known to carry over."""
    options = list(_options(clang_flags))
    values = dict(options)
    llvm_flags = [_for_llvm(name, value) for name, value in options]
    if None in llvm_flags or not arch.of_usual_linux(values.get("-triple", "")):
        return None
    names = [name for name, _ in options]
    level_flag = _last_of(names, *_LEVELS) or "-O0"
    level = _LEVELS[level_flag]
    flags = [*_CLANGS_DEFAULTS, *filter(None, llvm_flags)]
    if level and values.get("-debug-info-kind") in _WITH_CALL_SITES:
        flags.append("-emit-call-site-info")

    # Under its name, a pipeline chooses the vectorizers itself. Flags can only turn them off.
    vectorizers, has_vectorizers = ("-vectorize-loops", "-vectorize-slp"), level > 1 and level_flag != "-Oz"
    flags += [f"{name}=0" for name in vectorizers if level > 1 and name not in values]
    pipeline = f"default<{level_flag[1:]}>"
    if level and values.get("-debugger-tuning") != "lldb":
        pipeline = f"function(declare-to-assign),{pipeline}"
    wants_other_vectorizers = not has_vectorizers and any(name in values for name in vectorizers)
    if wants_other_vectorizers or any(name.startswith(_INSTRUMENTING) for name in names):
        pipeline = ""
    unrolling = _last_of(names, "-funroll-loops", "-fno-unroll-loops")
    unrolls = unrolling == "-funroll-loops" if unrolling else level > 1
    return Settings(level, tuple(flags), pipeline, unrolls)


def _options(clang_flags: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each name with its value, if it has one."""
    words = iter(clang_flags)
    for word in words:
        if word in _SEPARATE:
            yield word, next(words, "")
        elif word in _FOR_LLC:
            yield word, ""
        else:
            name, _, value = word.partition("=")
            yield name, value


def _for_llvm(name: str, value: str) -> str | None:
    """LLVM's flag for one of clang's: empty if it needs none, and None if that is not known."""
    if name in _FOR_LLC and not value:
        return _FOR_LLC[name]
    if name in _FOR_LLC_WITH_VALUE:
        return f"{_FOR_LLC_WITH_VALUE[name]}={value}"
    if name == "-mllvm":
        return value if works_in_worker(value) else None
    is_known = name in _READ_BELOW or name in _ALL_IN_THE_IR
    return "" if is_known or name.startswith((*_ALL_IN_THE_IR_PREFIXES, *_INSTRUMENTING)) else None


def _last_of(names: Sequence[str], *choices: str) -> str:
    return next((name for name in reversed(names) if name in choices), "")
