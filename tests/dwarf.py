"""What a program's DWARF says, in a form that does not depend on addresses or on how it is divided into units."""

import re
from bisect import bisect_right
from collections import defaultdict
from pathlib import Path

from support import llvm

COMPOSITES = ("structure_type", "class_type", "union_type", "enumeration_type")
_ENTRY = re.compile(r"^0x([0-9a-f]+):( +)DW_TAG_(\w+)\n((?: +DW_AT_.*\n(?: +[^D \n].*\n)*)*)", re.MULTILINE)
_ATTRIBUTE = re.compile(r"DW_AT_(\w+)\t\((.*)")
_FILE = re.compile(r'file_names\[ *(\d+)\]:\n +name: "(.*)"\n.*\n(?: +md5_checksum: (\w+))?')
_REFERENCES = ("type", "specification", "containing_type", "import")
_VALUES = "name linkage_name decl_file decl_line call_file call_line call_column byte_size bit_size data_bit_offset"
_VALUES += " data_member_location const_value count encoding declaration discr_value accessibility virtuality alignment"


class Entry:
    def __init__(self, tag, attributes, parent):
        self.tag, self.attributes, self.parent, self.children = tag, attributes, parent, []


class Dwarf:
    def __init__(self, path):
        self.path, self.entries, open_entries = path, {}, []
        for offset, indent, tag, text in _ENTRY.findall(llvm("llvm-dwarfdump", path).decode(errors="replace")):
            del open_entries[len(indent) // 2 :]
            attributes = {name: value.removesuffix(")").strip('"') for name, value in _ATTRIBUTE.findall(text)}
            entry = self.entries[int(offset, 16)] = Entry(tag, attributes, open_entries[-1] if open_entries else None)
            # A class does not list this member of clang's. Only the part that defines the table declares it.
            if entry.parent and attributes.get("name") != "_vtable$":
                entry.parent.children.append(entry)
            open_entries.append(entry)

    def functions(self):
        """Each that has code, with its variables, its blocks and the calls that were inlined into it."""
        entries = (
            entry for entry in self.entries.values() if entry.tag == "subprogram" and "low_pc" in entry.attributes
        )
        return {(self._describe(entry), self._located(entry)) for entry in entries}

    def variables(self):
        entries = (entry for entry in self.entries.values() if entry.tag == "variable")
        return {self._describe(entry) for entry in entries if "DW_OP_addr" in entry.attributes.get("location", "")}

    def types(self):
        """Each definition outside a function, with its data members."""
        return {
            (self._name(entry), self._tree(entry, without=("subprogram", "typedef", *COMPOSITES)))
            for entry in self.entries.values()
            if entry.tag in ("typedef", *COMPOSITES) and "declaration" not in entry.attributes
            if "subprogram" not in self._name(entry)
        }

    def rows(self):
        """Of the line tables, by function: the offset, the file, the line, the column and flags."""
        listed = llvm("llvm-nm", "--defined-only", "--print-size", self.path).decode().splitlines()
        symbols = sorted((int(w[0], 16), w[3], int(w[1], 16)) for w in map(str.split, listed) if w[2] in "tTwW")
        rows = defaultdict(list)
        for table in llvm("llvm-dwarfdump", "--debug-line", self.path).decode().split("debug_line[")[1:]:
            files = {number: Path(name).name for number, name, _ in _FILE.findall(table)}
            for address, line, column, file, *rest in map(str.split, re.findall(r"(?m)^0x\w{16} .*", table)):
                start, name, size = symbols[bisect_right(symbols, int(address, 16), key=lambda each: each[0]) - 1]
                if "end_sequence" not in rest and 0 <= (offset := int(address, 16) - start) < size:
                    rows[name].append((offset, files[file], int(line), int(column), *rest))
        return dict(rows)

    def checksums(self):
        listed = _FILE.findall(llvm("llvm-dwarfdump", "--debug-line", self.path).decode())
        return {(Path(name).name, checksum) for _, name, checksum in listed if checksum}

    def _target(self, entry, name):
        return self.entries[int(entry.attributes[name].split()[0], 16)]

    def _name(self, entry):
        if entry.parent is None:
            return ""
        return f"{self._name(entry.parent)}/{entry.tag if entry.tag == 'subprogram' else entry.attributes.get('name')}"

    def _describe(self, entry, is_outermost=True):
        """A type that it refers to is followed up to a composite, of which the members' names are given."""
        own = entry.attributes
        if "abstract_origin" in own:
            # A function has one only in a part where it is also inlined.
            origin = self._target(entry, "abstract_origin")
            entry = Entry(entry.tag, origin.attributes | own, origin.parent)
        values = [(name, entry.attributes[name]) for name in _VALUES.split() if name in entry.attributes]
        if entry.tag in COMPOSITES and not is_outermost:
            members = [each.attributes.get("name") for each in entry.children if each.tag in ("member", "enumerator")]
            return entry.tag, entry.attributes.get("name"), entry.attributes.get("decl_line"), *members
        targets = [self._describe(self._target(entry, name), False) for name in _REFERENCES if name in entry.attributes]
        parts = entry.children if entry.tag in ("array_type", "subroutine_type") else ()
        return entry.tag, *values, "location" in own, *targets, *(self._describe(p, False) for p in parts)

    def _located(self, entry):
        """What has no place stands with the function's abstract entry, if there is one."""
        placed = (c for c in entry.children if c.attributes.keys() & {"location", "low_pc", "ranges"})
        # A call's entry needs its callee's, which another part may have.
        return frozenset((self._describe(c), self._located(c)) for c in placed if "call_site" not in c.tag)

    def _tree(self, entry, without):
        # No type lists clang's artificial member for its vtable. It is declared where `variables` finds that table.
        own = (c for c in entry.children if c.tag not in without and c.attributes.get("name") != "__clang_vtable")
        return self._describe(entry), frozenset(self._tree(child, without) for child in own)
