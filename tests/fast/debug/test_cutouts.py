"""The steps of `debug/` one by one. They are also the canaries of `llvm/hacks/debug_records.c`."""

import hashlib
import random
import re
from contextlib import suppress

import pytest
from dwarf import Dwarf
from support import emit_bitcode, link_natively, llvm, write

from rabbet.debug.messages import with_real_lines
from rabbet.debug.objects import DWARF_HELPER, Origin, Unrestorable, restore, restore_types
from rabbet.debug.stand_ins import (
    BITCODE_HELPER,
    FIRST_STAND_IN,
    RealValues,
    hide,
    normalize,
    shift,
    stand_in_count,
    types_module,
)
from rabbet.llvm.target import TargetMachine
from rabbet.runtimes.helpers import compile_helper
from rabbet.system import elf

HEADER = "struct pair { int left, right; };\nextern struct pair both;\n"
FIRST = """#include "pair.h"
using number = int;
namespace inner { number n; }
using inner::n;
pair other;
int first(pair *p) {
  for (int i = 0; i < 3; i++) {
    again: if (--p->left > n) goto again;
  }
  return both.right;
}
"""
SECOND = '#include "pair.h"\n\n\npair both;\nint main() {\n  pair own = both;\n  return own.left;\n}\n'


@pytest.fixture(scope="module")
def helper(toolchain):
    return compile_helper(BITCODE_HELPER, toolchain)


@pytest.fixture(scope="module")
def dwarf_helper(toolchain):
    return compile_helper(DWARF_HELPER, toolchain)


def compiled(name, text, header=HEADER):
    write("pair.h", header)
    return emit_bitcode(write(name, text), "-g", "-O0", "-fPIC")


def object_of(module):
    with TargetMachine(module, is_pic=True) as machine:
        machine.adopt_module()
        return machine.emit_object()


def test_tokens_take_the_place_of_every_line_and_of_nothing_else(context, helper):
    bitcode = compiled("first.cpp", FIRST)
    hidden = hide(bitcode, helper)
    real = RealValues.unpack(hidden.real.pack())
    text, original = (context.read_bitcode(each).to_text() for each in (hidden.bitcode, bitcode))
    lines = re.findall(r"[lL]ine: (\d+)", text)
    assert min(int(line) for line in lines if line != "0") >= FIRST_STAND_IN

    def described(text):
        nodes = (line.partition(" = ")[2] for line in text.splitlines() if re.search(r"[lL]ine: ", line))
        return sorted(re.sub(r"!\d+|, elements: !\d+", "", node) for node in nodes if "DW_TAG_member" not in node)

    restored = re.sub(r"(?<=[lL]ine: )\d{8}", lambda token: str(real.line_of(int(token[0]))), text)
    assert described(restored) == described(original)
    assert '"left"' not in text
    assert '"left"' in context.read_bitcode(types_module(hidden.types_seed, helper).bitcode).to_text()


def test_moved_lines_change_only_the_real_values(helper):
    before = hide(compiled("first.cpp", FIRST), helper)
    after = hide(compiled("first.cpp", FIRST.replace("  return", "\n  return"), f"\n{HEADER}"), helper)
    assert before[:2] == after[:2]
    assert before.real.lines != after.real.lines


def test_cutouts_of_two_modules_share_a_part(context, helper, dwarf_helper):
    bitcodes = [compiled("first.cpp", FIRST), compiled("second.cpp", SECOND)]
    modules = [hide(bitcode, helper) for bitcode in bitcodes]
    cutouts = [normalize(module.bitcode, helper) for module in modules]
    origins = []
    for number, (module, cutout) in enumerate(zip(modules, cutouts, strict=True)):
        types = types_module(module.types_seed, helper)
        code = object_of(context.read_bitcode(types.bitcode))
        code, definitions = restore_types(code, Origin(module.real, number, types.tokens), dwarf_helper)
        write(f"types{number}.o", code)
        origins.append(Origin(module.real, number, cutout.tokens, definitions))
    part = context.read_bitcode(cutouts[0].bitcode)
    part.absorb(context.read_bitcode(shift(cutouts[1].bitcode, stand_in_count(cutouts[0].tokens), helper)))
    assert part.to_text().count('pair.h", directory') == 1
    line_of_main = re.search(r'name: "main".*? line: (\d+)', part.to_text())[1]
    assert with_real_lines(f"second.cpp:{line_of_main}:1: 16777216", origins) == "second.cpp:5:1: 16777216"
    link_natively("program", write("part.o", restore(object_of(part), origins, dwarf_helper)), "types0.o", "types1.o")

    llvm("llvm-dwarfdump", "--verify", "program")
    whole = [write(f"{at}.o", object_of(context.read_bitcode(bitcode))) for at, bitcode in enumerate(bitcodes)]
    ours, theirs = Dwarf("program"), Dwarf(link_natively("reference", *whole))
    for aspect in (Dwarf.rows, Dwarf.functions, Dwarf.variables, Dwarf.types, Dwarf.checksums):
        assert aspect(ours) == aspect(theirs)
    assert ("pair.h", hashlib.md5(HEADER.encode()).hexdigest()) in ours.checksums()


def damaged(content, places, chance):
    image = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        image[chance.choice(places)] = chance.randrange(256)
    return bytes(image)


def test_damaged_bitcode_is_refused_or_passed_on(helper):
    bitcode, chance = compiled("first.cpp", FIRST), random.Random(1)
    results = [hide(damaged(bitcode, range(len(bitcode)), chance), helper) for _ in range(500)]
    assert 0 < sum(isinstance(result, str) for result in results) < len(results)
    assert all(isinstance(hide(bitcode[:size], helper), str) for size in range(0, len(bitcode) // 2, 52))


def test_damaged_dwarf_is_refused_or_passed_on(context, helper, dwarf_helper):
    module, chance, passed = hide(compiled("first.cpp", FIRST), helper), random.Random(1), 0
    cutout = normalize(module.bitcode, helper)
    code = object_of(context.read_bitcode(cutout.bitcode))
    sections = (elf.find_section(code, f".debug_{name}") for name in ("info", "abbrev", "line"))
    places = [place for section in sections for place in range(section.start, section.stop)]
    for _ in range(500):
        with suppress(Unrestorable):
            restore(damaged(code, places, chance), [Origin(module.real, 0, cutout.tokens)], dwarf_helper)
            passed += 1
    assert 0 < passed < 500
