"""Giving the constructors of objects that were compiled apart the order that one module's list would have.

Entries without a key share one section, which stands where the first of them does. Each key has a section of its own.
So in one module, all entries without a key run ahead of those with a key that follow the first of them. lld sorts
these sections by the number in their names, and takes the one without a number for 65536.
"""

from collections.abc import Iterable, Iterator

from rabbet.system.relocatable import IN_GROUP, Relocatable

DEFAULT_PRIORITY = 65535

_SECTIONS, _LAST = (b".init_array", b".fini_array"), b".65537"


def as_one_list(objects: Iterable[bytes]) -> Iterator[bytes]:
    has_unkeyed: set[bytes] = set()
    for code in objects:
        if any(name in code for name in _SECTIONS):
            file = Relocatable(code)
            for section in file.sections:
                if (name := file.name_of(section)) in _SECTIONS and not section.flags & IN_GROUP:
                    has_unkeyed.add(name)
                elif name in has_unkeyed:
                    file.rename(section, name + _LAST)
            code = file.to_bytes()
        yield code
