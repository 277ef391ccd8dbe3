"""The IR by which a twinned module uses its runtime. `runtimes/trace.c` is the other side."""

import itertools
from collections.abc import Mapping, Sequence

from rabbet.arch.interface import Architecture
from rabbet.llvm.enums import LLVMCallConv
from rabbet.llvm.instructions import Block, Instruction
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.values import Function, Global, Linkage, Value
from rabbet.twins import records
from rabbet.twins.marks.calls import call_number
from rabbet.twins.table import PREFIX, VERSION

CALLBACKS = ("rabbet_tracer", "rabbet_patchpoint_handler")

_WHICH_BODY, _NOTE = f"{PREFIX}is_traced_body", "note"


class Hooks:
    """Declares the runtime's symbols in a module, and inserts their uses at the builder's position."""

    def __init__(self, builder: Builder, architecture: Architecture) -> None:
        self._builder, self._thread_space = builder, architecture.thread_address_space
        self._block = self._light_call("block", "i1", "i32", "i32", "ptr")
        self._wanted, self._flag_offset = self._variable("wanted", "i32"), self._variable("flag_offset", "i64")
        self._guard = builder.declare("llvm.experimental.guard", "void", "i1", "...")
        self._module = builder.declare_variable(f"{PREFIX}unfinished", "i8")
        self.dispatch_tables: list[Global] = []
        """Each is a `struct dispatch` of the runtime."""

    def record(self, function: int, block: int) -> Instruction:
        """Call the tracer with a block's indices. The call's result says whether the thread is still tracing."""
        builder = self._builder
        return builder.call(self._block, builder.integer(function), builder.integer(block), self._module)

    def note(self, builder: Builder, kind: int, value: Value | int) -> Instruction:
        """Record something other than a block: see `records.py`."""
        word = value if isinstance(value, Value) else builder.integer(value, 64)
        note = self._light_call(_NOTE, "void", "i32", "i64", "ptr")
        return builder.call(note, builder.integer(kind), word, self._module)

    def pause(self, builder: Builder, *, always: bool) -> Instruction:
        return builder.call(self._light_call("pause", "void", "i32"), builder.integer(always))

    def ask_for_code(self, builder: Builder, location: Value, point: int) -> Instruction:
        hot = builder.declare(f"{PREFIX}hot", "ptr", "ptr", "i32", "ptr", "i32")
        hot.add_attribute("cold")
        is_traced = builder.as_word(self.is_traced_body(), builder.type("i32"))
        return builder.call(hot, location, builder.integer(point), self._module, is_traced)

    def is_traced_body(self) -> Instruction:
        """A stand-in, until the body has been copied."""
        return self._builder.call(self._builder.declare(_WHICH_BODY, "i1"))

    def settle_bodies(self, copies: Mapping[int, int]) -> bool:
        """Replace those stand-ins. False if there are none."""
        for stand_in in (found := self._builder.module.find_all([_WHICH_BODY])):
            for call in stand_in.calls():
                call.replace_uses_with(self._builder.integer(call not in copies, 1))
                Instruction(call).erase()
            Function(stand_in).delete()
        return bool(found)

    def is_on(self) -> Value:
        """Test whether this thread is tracing. It makes no call, which would cost a leaf function a frame."""
        builder, one = self._builder, self._builder.integer(1, 8)
        signalled = builder.bitwise_and(builder.truncate(self._read(self._wanted), "i8"), one)
        flag = builder.load(one.type, self._from_thread_pointer(self._read(self._flag_offset)))
        flag.is_volatile = True
        return builder.equal(builder.bitwise_xor(flag, signalled), one)

    def poll(self, anchor: Instruction) -> Value:
        """Test, ahead of `anchor`, that no thread at all is tracing, which is cheaper than to ask about this one.

        The C API cannot split a block. So the result goes to a guard, which `lower-guard-intrinsic` turns into a
        branch.
        """
        builder = self._builder.before(anchor)
        is_unwanted = builder.equal(self._read(self._wanted), builder.integer(0))
        builder.call(self._guard, is_unwanted, bundle="deopt")
        return is_unwanted

    def describe_module(self, table: bytes, block_counts: Sequence[int]) -> Instruction:
        """Add the runtime's `struct module`, and a constructor that registers it. Returns the constructor's `ret`."""
        builder = self._builder
        firsts = builder.array([builder.integer(n) for n in itertools.accumulate(block_counts, initial=0)])
        numbers = map(builder.integer, (VERSION, len(block_counts), len(table), 0, 0))
        tables = builder.constant(f"{PREFIX}firsts", firsts), builder.constant(f"{PREFIX}table", builder.string(table))
        content = builder.structure([*numbers, *tables])
        description = builder.module.add_variable(f"{PREFIX}module", content, Linkage.INTERNAL)
        self._module.replace_uses_with(description)
        self._module.delete_variable()
        end = builder.add_constructor(f"{PREFIX}constructor", priority=1)
        builder.before(end).call(builder.declare(f"{PREFIX}add", "void", "ptr"), description)
        if self.dispatch_tables:
            leaving = builder.add_constructor(f"{PREFIX}destructor", priority=1, list_name="llvm.global_dtors")
            for labels in self.dispatch_tables:
                builder.before(end).call(builder.declare(f"{PREFIX}add_dispatch", "void", "ptr"), labels)
                builder.before(leaving).call(builder.declare(f"{PREFIX}remove_dispatch", "void", "ptr"), labels)
        return end

    def renumber(self, indices: Mapping[Function, int]) -> None:
        """All records so far were made with the index 0. Give them that of their function."""
        numbers = {function: self._builder.integer(index) for function, index in indices.items()}
        for call in self._block.calls():
            call.set_operand(0, numbers[call.function])
        for call in (call for note in self._builder.module.find_all([PREFIX + _NOTE]) for call in note.calls()):
            if call.operand(0).integer == records.Kind.RETURNED:
                position = call.operand(1)
                call.set_operand(1, position.with_integer(call_number(indices[call.function], position.integer)))

    def _light_call(self, name: str, result: str, *parameters: str) -> Function:
        function = self._builder.declare(PREFIX + name, result, *parameters)
        # So the untraced body keeps its values in registers. The loader's lazy binding would not preserve them.
        function.calling_convention = LLVMCallConv.PRESERVE_MOST
        for attribute in ("nounwind", "nonlazybind"):
            function.add_attribute(attribute)
        return function

    def _from_thread_pointer(self, offset: Value) -> Value:
        builder = self._builder
        if self._thread_space:
            return builder.as_pointer(offset, self._thread_space)
        return builder.advanced(builder.call(builder.declare("llvm.thread.pointer.p0", "ptr")), offset)

    def _read(self, variable: Global) -> Instruction:
        value = self._builder.load(variable.value_type, variable)
        value.is_volatile = True
        return value

    def _variable(self, name: str, spelled: str) -> Global:
        variable = self._builder.declare_variable(PREFIX + name, spelled)
        if self._builder.module.flag("PIE Level"):
            variable.mark_dso_local()
        return variable


def ways_from(poll: Value) -> tuple[Block, Block]:
    """The successors of a poll whose guard is lowered: the rest of its block, and an emptied one for when a thread is
    tracing.
    """
    onward, wanted = Instruction(poll.users()[0]).successors()
    for instruction in reversed(wanted.instructions()):
        instruction.erase()
    return onward, wanted
