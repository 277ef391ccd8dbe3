"""The flags of LLVM's own, as after `-mllvm`, that do in a part what they do in the whole. The optimizer reads none."""

_NAMES = """
    align-loops crel debugger-tune dwarf-version emit-call-site-info emulated-tls enable-machine-outliner enable-tlsdesc
    force-dwarf-frame-section fp-contract generate-arange-section generate-type-units no-trap-after-noreturn
    split-machine-functions stack-size-section strict-dwarf trap-unreachable unique-section-names x86-align-branch
    x86-align-branch-boundary x86-asm-syntax x86-branches-within-32B-boundaries x86-pad-max-prefix-size
    x86-relax-relocations
"""


def works_in_parts(flag: str) -> bool:
    return flag.startswith("-") and flag.lstrip("-").partition("=")[0] in _NAMES.split()
