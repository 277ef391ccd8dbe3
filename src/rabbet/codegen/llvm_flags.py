"""The flags of LLVM's own, as after `-mllvm`: which of them work in a part, and which without a process of llc."""

# These do in a part what they do in the whole. The optimizer reads none.
_IN_PARTS = """
    align-loops crel debugger-tune dwarf-version emit-call-site-info emulated-tls enable-machine-outliner enable-tlsdesc
    force-dwarf-frame-section fp-contract generate-arange-section generate-type-units no-trap-after-noreturn
    split-machine-functions stack-size-section strict-dwarf trap-unreachable unique-section-names x86-align-branch
    x86-align-branch-boundary x86-asm-syntax x86-branches-within-32B-boundaries x86-pad-max-prefix-size
    x86-relax-relocations
"""
# Those that Rabbet itself gives.
_OURS = """
    aarch64-enable-compress-jump-tables
    addrsig basic-block-address-map basic-block-sections bbsections-detect-source-drift code-model data-sections dwarf64
    emit-bb-hash enable-no-trapping-fp-math enable-patchpoint-liveness filetype function-sections mattr mcpu
    nozero-initialized-in-bss pgo-analysis-map relocation-model separate-named-sections target-abi use-ctors
"""
# Each use adds to what the process has been given before, and a reset does not undo that.
_LASTING = "x86-align-branch"


def works_in_parts(flag: str) -> bool:
    return _name_of(flag) in _IN_PARTS.split()


def works_in_worker(flag: str) -> bool:
    """Whether libLLVM acts on the flag without llc's help, and forgets it afterwards."""
    return (name := _name_of(flag)) != _LASTING and name in (_IN_PARTS + _OURS).split()


def _name_of(flag: str) -> str:
    return flag.lstrip("-").partition("=")[0] if flag.startswith("-") else ""
