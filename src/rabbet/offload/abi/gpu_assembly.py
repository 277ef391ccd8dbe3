"""What a GPU's inline assembly does, by its text. LLVM must assume the worst of any that is `volatile`."""

import enum
import re

from rabbet.llvm.enums import LLVMCallConv
from rabbet.llvm.instructions import Instruction, assembly_of, constraints_of
from rabbet.llvm.values import Function

# The instructions of the PTX ISA that have only registers as operands, by their names up to the first dot.
_ARITHMETIC = """
    abs activemask add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt cvta div dp2a dp4a ex2 fma fns
    isspacep lg2 lop3 mad mad24 madc max min mov mul mul24 neg not or popc prmt rcp rem rsqrt sad selp set setp shf shl
    shr sin slct sqrt sub subc szext tanh testp vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax
    vmax2 vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4 xor
"""
_AMONG_THREADS = "bar barrier elect match mma movmatrix redux shfl vote"
_COMMENT = re.compile(r"//.*|(?s:/\*.*?\*/)")
_PTX_START = re.compile(r"[\s{}]*(?:@!?[\w%$]+\s+)?(\.?\w*)")
_AMD_ARITHMETIC = re.compile(r"\s*((v_\w+|s_nop)\b.*)?")


class AssemblyEffect(enum.IntEnum):
    """In the order of how much each rules out."""

    NONE, SYNCHRONIZES, UNKNOWN = range(3)


_PTX_EFFECTS = {
    **dict.fromkeys(["", ".reg", *_ARITHMETIC.split()], AssemblyEffect.NONE),
    **dict.fromkeys(_AMONG_THREADS.split(), AssemblyEffect.SYNCHRONIZES),
}


def effect_of_assembly(call: Instruction, kernel: Function) -> AssemblyEffect:
    """A clobber of `memory` asks the compiler to keep accesses in order, which it would not do for `noalias`."""
    text = _COMMENT.sub("", assembly_of(call))
    if re.search(r"\{memory\}|\*", constraints_of(call)):
        return AssemblyEffect.UNKNOWN
    if kernel.calling_convention == LLVMCallConv.PTX_KERNEL:
        return max(map(_effect_of_ptx, text.split(";")))
    is_amd = kernel.calling_convention == LLVMCallConv.AMDGPU_KERNEL
    is_arithmetic = is_amd and all(map(_AMD_ARITHMETIC.fullmatch, text.split("\n")))
    return AssemblyEffect.NONE if is_arithmetic or not text.strip() else AssemblyEffect.UNKNOWN


def _effect_of_ptx(statement: str) -> AssemblyEffect:
    start = _PTX_START.match(statement)
    assert start
    has_no_name = not start[1] and statement[start.end() :].strip()
    return (
        AssemblyEffect.UNKNOWN
        if has_no_name or re.search(r"[:\[]", statement)
        else _PTX_EFFECTS.get(start[1], AssemblyEffect.UNKNOWN)
    )
