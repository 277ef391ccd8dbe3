import io

import pytest
from elftools.elf.elffile import ELFFile
from support import MAIN, llvm

from rabbet.system.elf import find_section


@pytest.mark.parametrize("triple", ["x86_64-linux", "i686-linux", "powerpc64-linux", "mips-linux"])
def test_sections_are_where_pyelftools_finds_them(triple):
    image = llvm("llc", f"-mtriple={triple}", "-filetype=obj", stdin=MAIN.encode())
    for name in (".text", ".strtab", ".symtab"):
        assert image[find_section(image, name)] == ELFFile(io.BytesIO(image)).get_section_by_name(name).data()
    assert find_section(image, ".tex") is None


def test_more_sections_than_the_header_can_count():
    source = "".join(f'.section s{number},"a"\n.byte {number % 256}\n' for number in range(66000))
    image = llvm("llvm-mc", "-filetype=obj", stdin=source.encode())
    assert image[find_section(image, "s65999")] == bytes([65999 % 256])
