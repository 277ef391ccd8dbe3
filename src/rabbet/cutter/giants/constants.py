"""Keeping the optimizer's knowledge of constants, so that no result changes.

Strict floating-point code gives the same bits wherever it is cut, but for one thing. LLVM computes some operations
differently when it knows their operands: it fuses a constant `a * b + c` although the processor would round twice,
takes `sinf` from `sin`, and turns `pow(x, 2)` into a product. Call these operations *delicate*.

So every value is put in one of three classes, in one pass forwards:

- *Exact*: made of constants alone, through arithmetic and variables. LLVM folds these for us, in a function of their
  own, and the pieces are given the results.
- *Doubtful*: the optimizer may find it constant, on some path or by unrolling, inlining, following memory or a test
  for equality, but we do not know the value. It has an *origin*: the first position that the discovery would need.
- *Opaque*: it depends on the function's input. So does a result of two values that are each constant only on one arm
  of a *fork*, a branch on the input, unless it is the same fork.

A delicate operation on doubtful values forbids every cut between their origin and itself.
"""

import math
import sys
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from rabbet.arch.triples import may_fuse
from rabbet.cutter.giants.code import ARITHMETIC, KNOT, SIDE, SPINE, Code
from rabbet.cutter.giants.helpers import effects_of, inlinable_from
from rabbet.cutter.giants.obstacles import LOOSE_MATH, KeptWhole
from rabbet.cutter.giants.variables import Slot, Variables
from rabbet.llvm.instructions import Instruction, Op, append_block, calls_in, operation_of
from rabbet.llvm.listing import flow_graph, has_loose_math, real_value, tests_equality
from rabbet.llvm.rebuilding import Rebuilder
from rabbet.llvm.target import effective_triple
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function, Global, Kind, Linkage, Value

_EXACT = sys.maxsize
"""In the place of an origin."""
# LLVM asks the C library for these, but always in double precision.
_TRANSCENDENTAL = "acos acosh asin asinh atan atan2 atanh cos cosh erf exp expm1 log log10 log1p log2 sin sinh tan tanh"
_REWRITTEN = "cbrt exp10 exp2 pow powi"
_ROUNDED_EXACTLY = (
    "ceil copysign fabs fdim floor fma fmax fmin fmod ilogb ldexp logb nearbyint remainder rint round roundeven sqrt "
    "trunc"
)
_DELICATE = {"fmuladd", *(name + suffix for name in _REWRITTEN.split() for suffix in ("", "f", "l"))}
_DELICATE |= {name + suffix for name in _TRANSCENDENTAL.split() for suffix in "fl"}
_FOLDABLE = _DELICATE | {name + suffix for name in _ROUNDED_EXACTLY.split() for suffix in ("", "f", "l")}
_FOLDABLE |= {"abs", "labs", "llabs", *_TRANSCENDENTAL.split()}
_PURE_INTRINSICS = _FOLDABLE | {
    "bitreverse", "bswap", "ctlz", "ctpop", "cttz", "expect", "fshl", "fshr", "maximum", "maxnum", "minimum", "minnum",
    "smax", "smin", "umax", "umin",
}  # fmt: skip
_WIDENING = (Op.ZERO_EXTEND, Op.SIGN_EXTEND, Op.FLOAT_EXTEND)
_BULK_WRITES = ("memcpy", "memmove", "memset")


class Constants(NamedTuple):
    """What the pieces must be told, and where they must not be parted."""

    substitutes: dict[int, int]
    """For an instruction, the constant or the argument that its users get in its place."""
    inseparable: list[tuple[int, int]]
    """The origin and the position of each delicate operation on doubtful values."""
    tables: list[tuple[int, int]]
    """The lives of the local tables of constants that those may read."""
    copies: dict[int, int]
    """For a load of a slot that is not opaque, the value that was stored, if there is only one."""
    last_stores: dict[int, int]
    """For a doubtful load with several, the position behind which the slot does not change before the load."""
    tested: set[Slot | int]
    """What is doubtful only behind a test for equality."""


def base_name(callee: str) -> str:
    """An intrinsic's name without `llvm.` and its types."""
    return callee.split(".")[1] if callee.startswith("llvm.") else callee


def _is_delicate(callee: str) -> bool:
    name = base_name(callee)
    return name in _DELICATE or (name != callee and name in _TRANSCENDENTAL.split() and not callee.endswith("f64"))


def is_pure_intrinsic(callee: str) -> bool:
    return callee.startswith("llvm.") and base_name(callee) in _PURE_INTRINSICS


def find_constants(code: Code, variables: Variables, builder: Rebuilder) -> Constants:
    classes = _Classes(code, variables)
    classes.classify()
    folded = _fold(code, classes, builder)
    # A plain factor does as well in memory, where a change to it recompiles no other piece.
    substitutes = {
        value: constant
        for value, constant in folded.items()
        if value in classes.wanted or Value(constant).kind != Kind.FLOAT or _saves_work(constant)
    }
    tables = _lives_of_tables(classes)
    substitutes |= classes.arguments
    return Constants(substitutes, classes.inseparable, tables, classes.copies, classes.last_stores, classes.tested)


def _lives_of_tables(classes: "_Classes") -> list[tuple[int, int]]:
    """The optimizer finds the constants in a local table only if it sees every use of the table."""
    pairs = sorted(classes.inseparable)
    reaches = [-1, *accumulate((last for _, last in pairs), max)]
    return [(start, end) for start, end in classes.tables.items() if reaches[bisect_left(pairs, (start + 1,))] > start]


def _saves_work(constant: int) -> bool:
    """Zero, or a power of two."""
    return abs(math.frexp(real_value(constant))[0]) in (0, 0.5)


class _Classes:
    """The pass forwards."""

    def __init__(self, code: Code, variables: Variables) -> None:
        self._code, self._variables = code, variables
        self.given = _constant_arguments(code.function)
        self.origins = {leaf: _EXACT for leaf, kind in code.leaves.items() if kind != Kind.ARGUMENT}
        """For each value that is not opaque."""
        self.origins.update(dict.fromkeys(self.given, _EXACT))
        self.exact: list[int] = []
        self.copies: dict[int, int] = {}
        self.last_stores: dict[int, int] = {}
        self.tested: set[Slot | int] = set()
        self.arguments: dict[int, int] = {}
        """For a load that can only give an argument, that argument."""
        self.wanted: set[int] = set()
        """Operands that had better be seen as constants, if they are."""
        self.inseparable: list[tuple[int, int]] = []
        self.tables: dict[int, int] = {}
        """For each copy of constants into a local object, the end of that object's life."""
        self._doubts: dict[Slot, int] = {}
        """For a slot that may hold something other than an opaque value, the origin."""
        processor, features = map(code.function.string_attribute, ("target-cpu", "target-features"))
        self._may_fuse = may_fuse(effective_triple(code.module), processor, features)
        self._addresses: dict[int, tuple[int, int | None]] = {}
        self._memory: dict[int, dict[int | None, int | None]] = {}
        """For each object, the origin of what is at each offset. The offset None stands for all the others."""
        self._first_writes: dict[int, int] = {}
        self._latest_stores: dict[Slot, int] = {}
        self._zeroed: set[Slot | int] = set()
        """The slots and objects whose only doubt is a zero, as in `sum = 0`. Any opaque store ends that."""
        self._forks: dict[Slot | int, int] = {}
        """For a value or a slot whose doubt is only that of one fork, the position of the fork."""
        self._bodies: dict[int, bool] = {}
        self._effects_of = cache(effects_of)
        self._unwritten: dict[int, bool] = {}

    def classify(self) -> None:
        code, origins, web_at, doubts = self._code, self.origins, self._variables.web_at, self._doubts
        known, load, places, all_operands = origins.keys(), Op.LOAD, code.places, code.operands
        traced = set[int](code.arguments)
        slots = (slot for slots in self._variables.slots.values() for slot in slots)
        pointers = {slot for slot in slots if slot.type.kind == TypeKind.POINTER}
        latest = self._latest_stores
        for position, (opcode, operands, web) in enumerate(zip(code.opcodes, all_operands, web_at, strict=True)):
            if web is None:
                if opcode not in ARITHMETIC:
                    self._other(position, opcode, operands)
                elif opcode == Op.ELEMENT_POINTER:
                    self._arithmetic(position, opcode, operands)
                    traced.add(code.values[position])
                elif not known.isdisjoint(operands):
                    self._arithmetic(position, opcode, operands)
            elif opcode != load:
                latest[slot := web.slot] = position
                if slot in doubts and (
                    places[position] == SPINE or (slot in self._zeroed and operands[0] not in known)
                ):
                    del doubts[slot]
                    self.tested.discard(slot)
                if operands[0] in known:
                    self._note_zero(slot, operands[0], is_first=slot not in doubts)
                    self._note_fork(slot, operands[0], position, is_first=slot not in doubts)
                    doubts[slot] = min(origins[operands[0]], doubts.get(slot, position), position)
                    if not web.has_one_value:
                        self.wanted.add(operands[0])
            elif (store := latest.get(slot := web.slot)) is not None:
                stored = all_operands[store][0]
                if slot not in doubts and stored not in traced and slot not in pointers:
                    continue
                if self._sees_only(position, store, slot):
                    self._copy(position, stored)
                    if slot in pointers:
                        self._addresses[code.values[position]] = self._address(stored)
                    if stored in traced:
                        traced.add(code.values[position])
                elif slot in doubts and not any(store < restart <= position for restart in code.restarts):
                    origins[code.values[position]] = doubts[slot]
                    if not self._may_loop(position, store) and slot not in self.tested:
                        self.last_stores[code.values[position]] = store
                        if slot in self._forks and places.find(SPINE, store) in range(position + 1):
                            self._forks[code.values[position]] = self._forks[slot]

    def _sees_only(self, load: int, store: int, slot: Slot) -> bool:
        """Whether the nearest store before a load is the only one that can reach it."""
        code = self._code
        if slot.last_store > load and self._may_loop(load, store) and code.block_at(store) != code.block_at(load):
            return False
        return code.places[store] == SPINE or code.dominates(store, load)

    def _may_loop(self, load: int, store: int) -> bool:
        """Whether a jump backwards may land between the two."""
        code = self._code
        return code.places[load] not in (SPINE, SIDE) or any(store < restart <= load for restart in code.restarts)

    def _is_zero(self, value: int) -> bool:
        return value in self._code.leaves and Value(value).is_null

    def _note_zero(self, holder: Slot | int, value: int, *, is_first: bool) -> None:
        if not self._is_zero(value):
            self._zeroed.discard(holder)
        elif is_first:
            self._zeroed.add(holder)

    def _note_fork(self, slot: Slot, value: int, store: int, *, is_first: bool) -> None:
        places = self._code.places
        fork = self._fork_at(places.rfind(SPINE, 0, store)) if places[store] == SIDE else self._forks.get(value)
        if is_first and fork is not None:
            self._forks[slot] = fork
        else:
            self._forks.pop(slot, None)

    def _fork_at(self, position: int) -> int | None:
        """The position itself, if a branch or a `select` stands there whose way only the input decides."""
        operands = self._code.operands[position]
        is_choice = self._code.opcodes[position] in (Op.BRANCH, Op.SWITCH, Op.SELECT) and len(operands) > 1
        return position if is_choice and (operands[0] not in self.origins or operands[0] in self._forks) else None

    def _combined(self, position: int, operands: tuple[int, ...]) -> int | None:
        """The origin of a result that needs all these operands."""
        if (origin := self._earliest(operands)) is None or origin == _EXACT:
            return origin
        forks = {self._forks[operand] for operand in operands if operand in self._forks}
        if len(forks) == 1:
            self._forks[self._code.values[position]] = min(forks)
        return origin if len(forks) < 2 else None

    def _copy(self, load: int, stored: int) -> None:
        value = self._code.values[load]
        if stored in self.origins:
            self.copies[value] = stored
            if stored in self._forks:
                self._forks[value] = self._forks[stored]
            self._set(load, self.origins[stored])
        elif stored in self.arguments or self._code.leaves.get(stored) == Kind.ARGUMENT:
            self.arguments[value] = self.arguments.get(stored, stored)
        if stored in self._addresses:
            self._addresses[value] = self._addresses[stored]

    def _set(self, position: int, origin: int | None) -> None:
        if origin is not None:
            self.origins[self._code.values[position]] = origin
            if origin == _EXACT:
                self.exact.append(position)

    def _earliest(self, values: tuple[int, ...]) -> int | None:
        """None if any is opaque."""
        return min(self._known(values), default=_EXACT) if self.origins.keys() >= set(values) else None

    def _known(self, values: Iterable[int]) -> list[int]:
        return [self.origins[value] for value in values if value in self.origins]

    def _one_of(self, choices: Sequence[int], position: int, branch: int) -> int | None:
        """The optimizer may follow the path of a constant. Mere zeros, the usual default, round alike everywhere."""
        others = [each for each in choices if not self._is_zero(each)]
        known = self._known(others)
        is_mixed = 0 < len(known) < len(others) or all(each in self._forks for each in others)
        if is_mixed and self._code.places[position] != KNOT and (fork := self._fork_at(branch)) is not None:
            self._forks[self._code.values[position]] = fork
        return min([*known, position]) if known or not others else None

    def _arithmetic(self, position: int, opcode: int, operands: tuple[int, ...]) -> None:
        origin = self._combined(position, operands)
        if opcode == Op.ELEMENT_POINTER:
            root, offset = self._address(operands[0])
            step = self._code.offset_of(self._code.values[position], operands[1:])
            self._addresses[self._code.values[position]] = (
                root,
                None if offset is None or step is None else offset + step,
            )
        elif opcode == Op.SELECT and origin is None:
            origin = self._one_of(operands[1:], position, position)
        if origin is not None:
            self.wanted.update(operands)
            self._set(position, origin)
        elif opcode in (Op.COMPARE, Op.FLOAT_COMPARE) and tests_equality(self._code.values[position]):
            tested, other = operands if operands[1] in self.origins else operands[::-1]
            if not self._is_zero(other):
                self._note_test(tested, min(self.origins[other], position))

    def _note_test(self, value: int, origin: int) -> None:
        """Where it has proved equal to a constant, the optimizer takes that for it, and for what it was loaded from."""
        code = self._code
        while value not in self.origins:
            position = code.positions.get(value)
            self.origins[value] = origin = origin if position is None else min(origin, position)
            self.tested.add(value)
            if position is None:
                return
            if code.opcodes[position] in _WIDENING:
                value = code.operands[position][0]
            elif web := self._variables.web_at[position]:
                self._doubts[web.slot] = min(origin, self._doubts.get(web.slot, origin))
                self.tested.add(web.slot)
                self._zeroed.discard(web.slot)
                self._forks.pop(web.slot, None)
                if (store := self._latest_stores.get(web.slot)) is not None:
                    # What was stored may be far behind, and a piece need not see it to make use of the test.
                    self.origins.setdefault(stored := code.operands[store][0], origin)
                    self.tested.add(stored)
                    if stored in self.arguments:
                        self.origins.setdefault(self.arguments[stored], origin)
            elif code.opcodes[position] == Op.LOAD:
                self._write(code.operands[position][0], value, origin, position, is_bulk=False)

    def _other(self, position: int, opcode: int, operands: tuple[int, ...]) -> None:
        origins = self.origins
        if opcode == Op.LOAD:
            self._set(position, self._loaded(operands[0], position))
        elif opcode == Op.STORE:
            self._write(operands[1], operands[0], origins.get(operands[0]), position, is_bulk=False)
            self.wanted.add(operands[0])
        elif opcode in Op.CALLS:
            self._call(position, operands[-1], operands[: -3 if opcode == Op.INVOKE else -1])
        elif opcode == Op.SWITCH:
            self._note_test(operands[0], position)
        elif opcode == Op.PHI:
            # What comes round a loop is not classified yet, and may follow from the rest.
            earlier = [value for value in operands if self._code.positions.get(value, -1) < position]
            self.wanted.update(operands)
            code = self._code
            branch = code.spans[code.chain.dominators[code.block_at(position)]][-1]
            self._set(position, self._one_of(earlier, position, branch))

    def _address(self, pointer: int) -> tuple[int, int | None]:
        pointer = self.arguments.get(pointer, self.copies.get(pointer, pointer))
        if self._code.leaves.get(pointer) == Kind.EXPRESSION and operation_of(Value(pointer)) == Op.ELEMENT_POINTER:
            base, *indices = Value(pointer).operands()
            self._addresses[pointer] = base, self._code.offset_of(pointer, tuple(indices))
        return self._addresses.get(pointer, (pointer, 0))

    def _loaded(self, pointer: int, position: int) -> int | None:
        root, offset = self._address(pointer)
        if (address := self.origins.get(pointer)) is not None and self._is_unwritten(self.given.get(root, root)):
            return address if Global(self.given.get(root, root)).is_constant_variable else min(address, position)
        content = self._memory.get(root)
        if not content:
            return None
        if offset is not None:
            return content.get(offset, content.get(None))
        return self._first_writes[root]

    def _write(self, pointer: int, value: int, origin: int | None, position: int, *, is_bulk: bool) -> None:
        root, offset = self._address(pointer)
        place, content = self._code.places[position], self._memory.get(root)
        offset = None if is_bulk else offset
        if origin is not None:
            self._note_zero(root, value, is_first=not content)
            self._first_writes[root] = min(origin, self._first_writes[root] if content else position)
            content = self._memory.setdefault(root, {})
            if offset is None:
                # It may overwrite any of them.
                content = self._memory[root] = {None: self._first_writes[root]}
            before = content.get(offset) if place != SPINE or offset is None else None
            content[offset] = min(origin, position if before is None else before)
        elif content and offset is not None and (place == SPINE or root in self._zeroed):
            content[offset] = None
        elif content and root in self._zeroed:
            content.clear()  # The object is being filled.

    def _is_unwritten(self, root: int) -> bool:
        """Whether it is a variable that the optimizer can take for a constant."""
        if root not in self._unwritten:
            variable = Global(root)
            is_defined = variable.kind == Kind.VARIABLE and not variable.is_declaration
            self._unwritten[root] = is_defined and (
                variable.is_constant_variable or (variable.linkage in Linkage.LOCAL and _is_only_read(variable))
            )
        return self._unwritten[root]

    def _call(self, position: int, callee: int, arguments: tuple[int, ...]) -> None:
        if (symbol := self._code.callees.get(callee)) is None:
            return
        name, origin = base_name(symbol), self._combined(position, arguments)
        deciding: list[int] = []
        if not Function(callee).is_declaration and name not in _FOLDABLE:
            self.wanted.update(arguments)
            in_memory = self._follow_memory(position, Function(callee), arguments)
            if self._has_delicate(Function(callee)):
                deciding = self._known(arguments) + in_memory
            if in_memory and not Function(callee).has_attribute("noinline"):
                self._set(position, min(in_memory + self._known(arguments)))
            elif origin is not None and self._may_compute_constant(Function(callee)):
                self._set(position, min(origin, position))
        elif name in _BULK_WRITES:
            source = self.origins.get(arguments[1]) if name == "memset" else self._loaded(arguments[1], position)
            self._write(arguments[0], arguments[1], source, position, is_bulk=True)
            markers = self._variables.markers.get(self._address(arguments[0])[0])
            if name != "memset" and source is not None and markers is not None:
                self.tables[position] = max(markers, default=len(self._code.values) - 1)
        elif name in _FOLDABLE or is_pure_intrinsic(symbol):
            self._set(position, origin)
            if name.startswith("pow"):
                deciding = self._known(arguments)
            elif origin is not None and _is_delicate(symbol):
                deciding = [origin]
            elif name == "fmuladd" and self._may_fuse and (factors := self._earliest(arguments[:2])) is not None:
                deciding = [factors]
            if deciding or origin is not None:
                self.wanted.update(arguments)
        if deciding and min(deciding) != _EXACT:
            self.inseparable.append((min(deciding), position))

    def _follow_memory(self, position: int, helper: Function, arguments: tuple[int, ...]) -> list[int]:
        """Notes what the helper may write, and gives the origins of the doubtful objects that it may read."""
        effects = self._effects_of(helper)
        pointers = [each for each in arguments if Value(each).type.kind == TypeKind.POINTER]
        roots = {self._address(each)[0] for each in (*pointers, *effects.variables)}
        holding = (root for root in roots - self._zeroed if self._holds_doubt(root))
        read = [self._first_writes[root] for root in holding]
        given = self._known(each for each in arguments if each not in pointers and not self._is_zero(each))
        if effects.writes_constant or (effects.writes and (read or given)):
            for root in (root for root in roots if not self._is_unwritten(root)):
                self._write(root, helper, min([position, *read, *given]), position, is_bulk=True)
        return read

    def _holds_doubt(self, root: int) -> bool:
        return any(origin is not None for origin in self._memory.get(root, {}).values())

    def _may_compute_constant(self, callee: Function) -> bool:
        """Not if it has no input but memory that changes, as a generator of random numbers has."""
        if callee not in self._unwritten:
            used = (o for block in flow_graph(callee).instructions for each in block for o in Value(each).operands())
            symbols = {symbol for operand in used if operand.is_constant for symbol in operand.globals_within()}
            self._unwritten[callee] = all(
                self._is_unwritten(symbol)
                if symbol.kind != Kind.FUNCTION
                else not symbol.is_declaration or symbol.name.startswith("llvm.") or symbol.name in _FOLDABLE
                for symbol in symbols
            )
        return self._unwritten[callee]

    def _has_delicate(self, callee: Function) -> bool:
        """Whether inlining it may bring in a delicate operation."""
        if callee not in self._bodies:
            self._bodies[callee] = False
            for function in inlinable_from(callee):
                if has_loose_math(each for block in flow_graph(function).instructions for each in block):
                    raise KeptWhole(LOOSE_MATH)
                for called in {call.callee for call in calls_in(function)}:
                    if called.kind == Kind.ASSEMBLY or _is_delicate(called.name) or base_name(called.name) == "is":
                        self._bodies[callee] = True
        return self._bodies[callee]


def _is_only_read(pointer: Value) -> bool:
    return all(
        operation_of(user) == Op.LOAD or (operation_of(user) == Op.ELEMENT_POINTER and _is_only_read(user))
        for user in pointer.users()
    )


def _constant_arguments(function: Function) -> dict[int, int]:
    """The arguments of a local function for which every call has the same constant."""
    if function.linkage not in Linkage.LOCAL or not function.is_only_called:
        return {}
    calls = list(map(Instruction, function.calls()))
    if any(call.argument_count < len(function.parameters()) for call in calls):
        return {}
    given: dict[int, int] = {}
    for index, argument in enumerate(function.parameters()):
        passed = {_only_value(call.operand(index)) for call in calls}
        if len(passed) == 1 and (value := passed.pop()).is_constant and value.type == argument.type:
            given[argument] = value
    # What is passed by value is a copy, at another address.
    return {} if function.has_parameter_attribute("byval") else given


def _only_value(value: Value) -> Value:
    """For a plain load of a local variable that is assigned once, what was assigned."""
    if operation_of(value) != Op.LOAD or operation_of(variable := value.operand(0)) != Op.ALLOCA:
        return value
    users = (Instruction(user) for user in variable.users())
    others = [u for u in users if (u.opcode != Op.LOAD or u.is_volatile) and base_name(u.callee_name) != "lifetime"]
    is_assigned_once = len(others) == 1 and others[0].opcode == Op.STORE and others[0].operand(1) == variable
    return others[0].operand(0) if is_assigned_once else value


def _fold(code: Code, classes: _Classes, builder: Rebuilder) -> dict[int, int]:
    """The constant for each exact value that LLVM can fold."""
    scratch = builder.function_like(code.function, "", builder.type("void"), [], ())
    builder.at_end(append_block(scratch))
    twins: dict[int, int] = dict(classes.given)
    sinks: dict[int, Instruction] = {}
    for position in classes.exact:
        value = code.values[position]
        if (stored := classes.copies.get(value)) is not None:
            twins[value] = twins.get(stored, stored)
        elif code.opcodes[position] != Op.INVOKE and all(
            o in twins or o in code.leaves for o in code.operands[position]
        ):
            twins[value] = twin = builder.copy(Instruction(value))
            for index, operand in enumerate(code.operands[position]):
                if operand in twins:
                    twin.set_operand(index, Value(twins[operand]))
            sinks[twin] = builder.store(twin, builder.null())
    builder.give_back(None)
    if sinks:
        code.module.run_passes_on(scratch, "instsimplify")
    results = {value: sinks[twin].operand(0) if twin in sinks else Value(twin) for value, twin in twins.items()}
    folded: dict[int, int] = {value: result for value, result in results.items() if result.is_constant}
    scratch.delete()
    return folded
