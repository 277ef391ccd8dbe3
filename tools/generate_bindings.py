"""Regenerate two files of `rabbet/llvm/` from LLVM's C headers. Run it with `make bindings`.

- `_capi.py` has cffi's declarations of the functions that `rabbet/llvm/` calls.
- `enums.py` has the values of the enumerators that are listed below.

On Debian, the headers are in the `llvm-N-dev` package.
"""

import re
import textwrap
from pathlib import Path

import cffi

from rabbet.toolchain import version
from rabbet.toolchain.discovery import find_toolchain

PACKAGE = Path(__file__).parent.parent / "src/rabbet/llvm"
HEADERS = (
    "Analysis BitReader BitWriter Comdat Core DebugInfo Error IRReader Linker LLJIT LLJITUtils Orc Support Target "
    "TargetMachine Transforms/PassBuilder"
)

# Each entry is OUR_NAME=LLVM's name. The first string spells the latter in full.
ENUMS = {
    "LLVMValueKind": (
        "LLVM{}ValueKind",
        """ARGUMENT=Argument FUNCTION=Function ALIAS=GlobalAlias IFUNC=GlobalIFunc VARIABLE=GlobalVariable
        BLOCK_ADDRESS=BlockAddress EXPRESSION=ConstantExpr ARRAY=ConstantArray STRUCTURE=ConstantStruct
        UNDEFINED=UndefValue ZERO=ConstantAggregateZero DATA_ARRAY=ConstantDataArray DATA_VECTOR=ConstantDataVector
        INTEGER=ConstantInt NULL=ConstantPointerNull METADATA=MetadataAsValue ASSEMBLY=InlineAsm
        INSTRUCTION=Instruction POISON=PoisonValue FLOAT=ConstantFP BLOCK=BasicBlock""",
    ),
    "LLVMLinkage": (
        "LLVM{}Linkage",
        """EXTERNAL=External AVAILABLE_EXTERNALLY=AvailableExternally LINKONCE=LinkOnceAny LINKONCE_ODR=LinkOnceODR
        WEAK=WeakAny WEAK_ODR=WeakODR APPENDING=Appending INTERNAL=Internal PRIVATE=Private EXTERNAL_WEAK=ExternalWeak
        COMMON=Common""",
    ),
    "LLVMVisibility": ("LLVM{}Visibility", "DEFAULT=Default HIDDEN=Hidden PROTECTED=Protected"),
    "LLVMOpcode": (
        "LLVM{}",
        """RETURN=Ret BRANCH=Br SWITCH=Switch INDIRECT_BRANCH=IndirectBr INVOKE=Invoke UNREACHABLE=Unreachable ADD=Add
        SUBTRACT=Sub AND=And ALLOCA=Alloca LOAD=Load STORE=Store ELEMENT_POINTER=GetElementPtr TRUNCATE=Trunc
        ZERO_EXTEND=ZExt POINTER_TO_INTEGER=PtrToInt INTEGER_TO_POINTER=IntToPtr BIT_CAST=BitCast COMPARE=ICmp PHI=PHI
        CALL=Call SELECT=Select FENCE=Fence COMPARE_EXCHANGE=AtomicCmpXchg READ_MODIFY_WRITE=AtomicRMW
        LANDING_PAD=LandingPad ADDRESS_SPACE_CAST=AddrSpaceCast CALL_BRANCH=CallBr FREEZE=Freeze
        FLOAT_NEGATE=FNeg FLOAT_ADD=FAdd FLOAT_SUBTRACT=FSub FLOAT_MULTIPLY=FMul FLOAT_DIVIDE=FDiv FLOAT_REMAINDER=FRem
        FLOAT_COMPARE=FCmp FLOAT_TRUNCATE=FPTrunc FLOAT_EXTEND=FPExt MULTIPLY=Mul UNSIGNED_DIVIDE=UDiv
        SIGNED_DIVIDE=SDiv UNSIGNED_REMAINDER=URem SIGNED_REMAINDER=SRem SHIFT_LEFT=Shl SHIFT_RIGHT=LShr
        SIGNED_SHIFT_RIGHT=AShr OR=Or XOR=Xor SIGN_EXTEND=SExt FLOAT_TO_UNSIGNED=FPToUI FLOAT_TO_SIGNED=FPToSI
        UNSIGNED_TO_FLOAT=UIToFP SIGNED_TO_FLOAT=SIToFP EXTRACT_ELEMENT=ExtractElement INSERT_ELEMENT=InsertElement
        SHUFFLE=ShuffleVector EXTRACT_VALUE=ExtractValue INSERT_VALUE=InsertValue RESUME=Resume""",
    ),
    "LLVMTypeKind": (
        "LLVM{}TypeKind",
        """VOID=Void FLOAT=Float DOUBLE=Double X86_FP80=X86_FP80 INTEGER=Integer FUNCTION=Function STRUCTURE=Struct
        ARRAY=Array POINTER=Pointer METADATA=Metadata TOKEN=Token VECTOR=Vector HALF=Half BFLOAT=BFloat FP128=FP128""",
    ),
    "LLVMCallConv": (
        "LLVM{}CallConv",
        """C=C FAST=Fast COLD=Cold PRESERVE_MOST=PreserveMost PTX_KERNEL=PTXKernel SPIR_KERNEL=SPIRKERNEL
        X86_64_SYSV=X8664SysV AMDGPU_KERNEL=AMDGPUKERNEL""",
    ),
}
# From enums of which only one or two are used. These need no class.
CONSTANTS = (
    "LLVM{}",
    """FUNCTION_INDEX=AttributeFunctionIndex RETURN_INDEX=AttributeReturnIndex GLOBAL_UNNAMED_ADDR=GlobalUnnamedAddr
    NO_DEDUPLICATE=NoDeduplicateComdatSelectionKind TAIL=TailCallKindTail MUST_TAIL=TailCallKindMustTail
    FLAG_OVERRIDE=ModuleFlagBehaviorOverride MONOTONIC=AtomicOrderingMonotonic INT_EQ=IntEQ INT_NE=IntNE
    SEQUENTIALLY_CONSISTENT=AtomicOrderingSequentiallyConsistent
    INT_SLT=IntSLT REAL_EQ=RealOEQ REAL_NE=RealUNE RETURN_STATUS=ReturnStatusAction SEVERITY_ERROR=DSError
    SEVERITY_WARNING=DSWarning DI_SUBPROGRAM=DISubprogramMetadataKind DI_LEXICAL_BLOCK=DILexicalBlockMetadataKind
    DI_LEXICAL_BLOCK_FILE=DILexicalBlockFileMetadataKind RELOC_STATIC=RelocStatic RELOC_PIC=RelocPIC
    CODE_MODEL_TINY=CodeModelTiny ASSEMBLY_FILE=AssemblyFile OBJECT_FILE=ObjectFile
    JIT_SYMBOL_EXPORTED=JITSymbolGenericFlagsExported NO_NANS=FastMathNoNaNs NO_INFINITIES=FastMathNoInfs
    RECORD_LABEL=DbgRecordLabel RECORD_DECLARE=DbgRecordDeclare RECORD_VALUE=DbgRecordValue
    DI_LOCATION=DILocationMetadataKind DI_NAMESPACE=DINamespaceMetadataKind""",
)


def called_functions() -> list[str]:
    sources = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    return sorted(set(re.findall(r'(?:\blib\.|")(LLVM[A-Z]\w+)(?=[^\w{])', sources)))


def run_clang(flags: list[str], source: str = "") -> str:
    """What clang prints for C source that follows LLVM's headers."""
    toolchain = find_toolchain()
    includes = "".join(f"#include <llvm-c/{header}.h>\n" for header in HEADERS.split())
    run = toolchain.run("clang", [*flags, f"-I{toolchain.prefix}/include", "-xc", "-"], (includes + source).encode())
    if run.status:
        raise SystemExit(run.messages)
    return run.output.decode()


def preprocessed_headers() -> str:
    return " ".join(re.sub(r"#pragma.*|__attribute__\s*\(\(.*?\)\)(?!\))", "", run_clang(["-E", "-P"])).split())


def enums_module() -> str:
    """The text of `enums.py`. clang evaluates the enumerators.

    They become plain integers: an `IntEnum` is slow to create, and its members are slow to read.
    """
    groups = {
        group: {ours: pattern.format(theirs) for ours, theirs in re.findall(r"(\w+)=(\w+)", entries)}
        for group, (pattern, entries) in {"": CONSTANTS, **ENUMS}.items()
    }
    source = "".join(f"int value_of_{name} = {name};\n" for names in groups.values() for name in names.values())
    values = dict(re.findall(r"@value_of_(\w+) = .* i32 (-?\d+)", run_clang(["-S", "-emit-llvm", "-o", "-"], source)))
    pieces = ['"""Enumerators of LLVM\'s C API. Written by `tools/generate_bindings.py`, which lists them."""']
    for group, names in groups.items():
        indent = "    " if group else ""
        assignments = "; ".join(f"{ours}={values[theirs]}" for ours, theirs in names.items())
        lines = textwrap.fill(assignments, 120, initial_indent=indent, subsequent_indent=indent).replace(";\n", "\n")
        pieces.append(f'\nclass {group}:\n    """The members that Rabbet uses."""\n\n{lines}' if group else lines)
    return "\n\n".join(pieces) + "\n"


def declaration(name: str, headers: str) -> str:
    """The prototype, with handles as integers and enumerations as `int`."""
    found = re.search(rf"[;}}] ([\w ]+[ *]+){name} ?\(([^()]*)\) ?;", headers)
    if found is None:
        raise SystemExit(f"LLVM's headers do not declare {name}")

    def plain(type_: str) -> str:
        type_ = re.sub(r"LLVM\w+Ref\b|LLVMValueMetadataEntry \*", "uintptr_t ", type_)
        type_ = re.sub("LLVMDiagnosticHandler|LLVMOrcErrorReporterFunction|LLVMOrcCSymbolMapPairs", "void *", type_)
        return re.sub(r"LLVM\w+", "int", type_.replace("LLVMOrcExecutorAddress", "uint64_t"))

    return f"{plain(found[1])} {name}({plain(found[2])});"


def main() -> None:
    (PACKAGE / "enums.py").write_text(enums_module())
    headers = preprocessed_headers()
    declarations = [declaration(name, headers) for name in called_functions()]
    declarations += [
        f"void LLVMInitialize{backend}{component}(void);"
        for backend in version.BACKENDS
        for component in version.BACKEND_COMPONENTS
    ]
    ffi = cffi.FFI()
    ffi.cdef("\n".join(declarations))
    ffi.set_source("rabbet.llvm._capi", None)
    ffi.emit_python_code(str(PACKAGE / "_capi.py"))


if __name__ == "__main__":
    main()
