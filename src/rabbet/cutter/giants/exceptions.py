"""Exceptions that are caught in one piece and handled in another.

An `invoke` can unwind only to a pad in its own function. So each piece has a copy of every shared pad that it needs,
which notes the exception and returns. The unwinder is then done with the piece's frame, and the caller goes on to the
cleanups and handlers. Two things in those are tied to the function of the pad:

- A selector numbers the types that its own function catches. We give the types numbers that hold in all pieces.
- The code generator deletes a `resume` that no pad of the same function leads to. We make its call ourselves.
"""

from collections.abc import Iterable

from rabbet.cutter.giants.code import Code
from rabbet.llvm.instructions import Instruction
from rabbet.llvm.rebuilding import Rebuilder
from rabbet.llvm.values import Function, Value

# Above any selector that LLVM hands out.
_FIRST_SELECTOR = 1 << 24


class Selectors:
    """The numbers of the types that a function asks about."""

    def __init__(self, code: Code, builder: Rebuilder) -> None:
        self._builder = builder
        self._types: dict[int, tuple[Function, Value]] = {}
        self.substitutes: dict[int, int] = {}
        """The answer to each question."""
        for position in code.calls_of("llvm.eh.typeid.for"):
            caught, intrinsic = code.operands[position]
            numbered = Function(intrinsic), builder.integer(_FIRST_SELECTOR + len(self._types))
            self.substitutes[code.values[position]] = self._types.setdefault(caught, numbered)[1]

    def translate(self, pads: Iterable[Instruction]) -> None:
        builder = self._builder
        for pad in pads:
            if caught := [clause for clause in pad.operands() if clause in self._types]:
                users = pad.users()
                ours: Value = builder.before(pad.following).member(pad, 1)
                theirs = ours
                for clause in caught:
                    intrinsic, number = self._types[clause]
                    ours = builder.select(builder.equal(theirs, builder.call(intrinsic, clause)), number, ours)
                translated = builder.with_member(pad, 1, ours)
                for user in users:
                    user.replace_operand(pad, translated)


def resume_by_call(resume: Instruction, builder: Rebuilder) -> None:
    unwinder = builder.declare("_Unwind_Resume", "void", "ptr")
    builder.before(resume).call(unwinder, builder.member(resume.operand(0), 0)).add_attribute("noreturn")
    builder.unreachable()
    resume.erase()
