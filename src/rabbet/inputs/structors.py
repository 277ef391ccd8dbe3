"""Keeping constructors and destructors in the static linker's order when modules are joined. Runs in a worker."""

from collections.abc import Sequence

from rabbet.llvm.module import STRUCTOR_LISTS, Module
from rabbet.llvm.values import Global, Linkage
from rabbet.system.errors import RabbetError
from rabbet.tasks.cache.keys import digest


def keep_modules_apart(modules: Sequence[Module]) -> None:
    """Keep constructors running module by module.

    An entry with a key gets a section of its own, and all others share one. In a joined module, a later module's
    plain entries would so run ahead of its inline variables' constructors. A key of their own prevents that.
    """
    for list_name in STRUCTOR_LISTS:
        any_keyed = any_plain = False
        for position, module in enumerate(modules):
            table = module.variable(list_name)
            if table is None or table.is_declaration:
                continue
            rows = [row.elements() for row in table.initializer.elements()]
            plain = [row for row in rows if row[2].is_null]
            any_keyed |= len(plain) < len(rows)
            if plain and any_keyed and any_plain:
                key = _new_key(module, list_name, position)
                module.set_rows(table, [[*row[:2], key if row[2].is_null else row[2]] for row in rows])
            any_plain |= bool(plain)


def lists_that_come_last(names: Sequence[str], modules: Sequence[Module]) -> list[str]:
    """The lists that must follow the entries which a program puts into their section by hand.

    A joined module has one list, and LLVM's linker puts it ahead of the variables.
    """
    last = []
    for list_name, sections in STRUCTOR_LISTS.items():
        entries = [
            (name, variable.name == list_name)
            for name, module in zip(names, modules, strict=True)
            for variable in module.variables()
            if variable.section.startswith(sections) or variable.name == list_name
        ]
        is_list = [listed for _, listed in entries]
        if is_list == sorted(is_list, reverse=True) and is_list.count(True) <= 1:
            continue
        if is_list != sorted(is_list):
            files = " and ".join(dict.fromkeys(name for name, _ in entries))
            raise RabbetError(
                f"cannot link {files} into one module: their {list_name} and the variables that they put in "
                f"{sections[0]} would run in another order; give them to `rabbet build` as they are"
            )
        if not all(is_list):
            last.append(list_name)
    return last


def move_to_end(module: Module, list_name: str) -> None:
    for table in module.find_all([list_name]):
        initializer = table.initializer
        table.delete_variable()
        module.add_variable(list_name, initializer, Linkage.APPENDING)


def _new_key(module: Module, list_name: str, position: int) -> Global:
    # The key's name becomes a section group's, and the static linker keeps one group of each name.
    definitions = [symbol.name for symbol in module.globals() if symbol.linkage == Linkage.EXTERNAL]
    identity = (list_name, position, module.source_filename, definitions)
    unique = digest(*(ascii(field).encode() for field in identity)).hex()[:16]
    return module.add_variable(f"rabbet.key_{unique}", module.zero_byte(), Linkage.INTERNAL)
