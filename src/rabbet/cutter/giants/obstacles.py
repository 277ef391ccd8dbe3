"""What keeps a function whole: all that depends on its own frame, or that a division could change."""

from rabbet import arch
from rabbet.cutter.giants.code import ARITHMETIC, Code
from rabbet.llvm.instructions import Instruction, Op, assembly_of, calls_in
from rabbet.llvm.listing import ORDERED_ACCESS, has_bundles, has_loose_math
from rabbet.llvm.module import UNORDERED_SECTIONS
from rabbet.llvm.rebuilding import has_only_attributes, personality_of
from rabbet.llvm.target import effective_triple
from rabbet.llvm.values import Function, Kind, Linkage

INHERITED_ATTRIBUTES = (
    "cold", "hot", "minsize", "mustprogress", "noimplicitfloat", "nonlazybind", "noprofile", "noredzone", "nounwind",
    "null_pointer_is_valid", "optsize", "skipprofile", "speculative_load_hardening", "ssp", "sspreq", "sspstrong",
    "uwtable", "vscale_range", "fn_ret_thunk_extern",
)  # fmt: skip
# These stay true of the function, and say nothing of its pieces.
_OWN_ATTRIBUTES = (
    "allockind", "allocsize", "inlinehint", "memory", "nobuiltin", "nocallback", "nocf_check", "nofree", "noinline",
    "nomerge", "norecurse", "noreturn", "nosync", "speculatable", "willreturn",
)  # fmt: skip
_FRAME_ATTRIBUTES = (
    "aarch64_", "fentry-call", "function-instrument", "instrument-function", "interrupt", "no_call", "patchable-",
    "split-stack", "xray-",
)  # fmt: skip
_FRAME_INTRINSICS = tuple(
    f"llvm.{name}"
    for name in (
        "addressofreturnaddress", "call.preallocated", "coro.", "eh.", "experimental.", "frameaddress", "gc", "get.",
        "instrprof", "invariant.", "is.constant", "local", "objectsize", "pseudoprobe", "read_", "reset.",
        "returnaddress", "seh.", "set.", "sponentry", "stack", "swift.", "va_start", "write_register",
        "x86.sse.ldmxcsr", "x86.sse.stmxcsr", "x86.flags", "aarch64.set", "aarch64.get", "aarch64.sme",
    )
)  # fmt: skip
_FRAME_QUERIES = ("llvm.addressofreturnaddress", "llvm.frameaddress", "llvm.returnaddress", "llvm.objectsize")
_MOVABLE_INTRINSICS = ("llvm.eh.typeid.for", "llvm.experimental.noalias.scope.decl")
_MOVABLE = ARITHMETIC | {
    Op.RETURN, Op.BRANCH, Op.SWITCH, Op.INVOKE, Op.UNREACHABLE, Op.ALLOCA, Op.LOAD, Op.STORE, ORDERED_ACCESS, Op.PHI,
    Op.CALL, Op.FENCE, Op.COMPARE_EXCHANGE, Op.READ_MODIFY_WRITE, Op.LANDING_PAD, Op.RESUME,
}  # fmt: skip
_PERSONALITIES = ("__gxx_personality_v0", "__gcc_personality_v0", "rust_eh_personality")
LOOSE_MATH = "with fast-math or free contraction, its results depend on what the optimizer sees together"


class KeptWhole(Exception):
    """The message says why a giant function cannot be divided."""


def check_movable(code: Code) -> None:
    if reason := _obstacle_in_function(code) or _obstacle_in_body(code) or _obstacle_in_calls(code):
        raise KeptWhole(reason)


def _obstacle_in_function(code: Code) -> str:
    function, module = code.function, code.module
    # Elsewhere a store may round a value, as on x87, or exceptions resume in another way.
    if not arch.of(effective_triple(module)) or not module.is_elf:
        return f"its target is none of {arch.titles()} with ELF"
    if (
        not has_only_attributes(function, (*INHERITED_ATTRIBUTES, *_OWN_ATTRIBUTES))
        or any(name.startswith(_FRAME_ATTRIBUTES) for name in function.string_attribute_names())
        or any(map(function.has_parameter_attribute, ("inalloca", "preallocated", "swifterror", "swiftasync")))
    ):
        return "it has an attribute that its pieces cannot share"
    if function.has_collector or function.has_prefix_data or function.has_prologue_data:
        return "it has a garbage collector, or data beside its code"
    if function.section and function.section not in UNORDERED_SECTIONS:
        return "it has a section of its own"
    if (personality := personality_of(function)) and personality.name not in _PERSONALITIES:
        return f"its exceptions are handled by '{personality.name}'"
    if function.comdat:
        locals_ = (symbol for symbol in module.globals() if symbol.linkage in Linkage.LOCAL and symbol != function)
        if any(symbol.comdat == function.comdat for symbol in locals_):
            return "it shares a comdat with a local symbol"
    return ""


def _obstacle_in_body(code: Code) -> str:
    if not _MOVABLE.issuperset(code.opcodes) or code.function.block_addresses():
        return "it has computed jumps, `asm goto`, or another instruction that cannot move"
    entry = code.spans[0]
    if not all(at in entry and Instruction(code.values[at]).is_static_alloca for at in code.with_opcodes(Op.ALLOCA)):
        return "it allocates on the stack as it runs"
    computing = code.with_opcodes(*ARITHMETIC, Op.CALL, Op.PHI)
    return LOOSE_MATH if has_loose_math(map(code.values.__getitem__, computing)) else ""


def _obstacle_in_calls(code: Code) -> str:
    for callee, name in sorted(code.callees.items(), key=lambda item: item[1]):
        is_tied = name.startswith(_FRAME_INTRINSICS) and not name.startswith(_MOVABLE_INTRINSICS)
        if is_tied or Function(callee).has_attribute("returns_twice") or Function(callee).has_attribute("convergent"):
            return f"it calls '{name}'"
        if _asks_about_frame(Function(callee), set()):
            return f"it inlines '{name}', which asks about the frame or an object's size"
    if code.function in code.callees:
        return "it calls itself, which the optimizer may turn into a loop"
    for position in code.calls:
        call, callee = Instruction(code.values[position]), code.operands[position][-1]
        if code.callees.get(callee, "").startswith("llvm."):
            continue
        if code.leaves.get(callee) == Kind.ASSEMBLY and assembly_of(call).strip():
            return "it has inline assembly"
        is_last = code.opcodes[position] == Op.CALL and call.must_be_last
        if is_last or has_bundles(call) or call.has_attribute("returns_twice") or call.has_attribute("convergent"):
            return "it has a call that must be made from its own frame"
    return ""


def _asks_about_frame(callee: Function, seen: set[int]) -> bool:
    """Only where inlining is certain can a program count on the answer."""
    if callee in seen or not callee.has_attribute("alwaysinline"):
        return callee.name.startswith(_FRAME_QUERIES)
    seen.add(callee)
    called = {call.callee for call in calls_in(callee)}
    return any(_asks_about_frame(Function(each), seen) for each in called if each.kind == Kind.FUNCTION)
