"""Keeping what the static linker keeps of definitions and named sections, when modules are joined. Runs in a worker."""

import itertools
from collections.abc import Sequence

from rabbet.llvm.module import OVERRIDDEN, UNORDERED_SECTIONS, USED, Module
from rabbet.llvm.values import Global, Kind, Linkage
from rabbet.system.errors import RabbetError

FUNCTION = "function"
_WEAK = {*Linkage.UNDROPPABLE, *Linkage.UNDROPPABLE.values()}


def keep_overridden(names: Sequence[str], modules: Sequence[Module]) -> None:
    """A weak definition that loses gives up only its name: its aliases, and its place in a section, remain."""
    winners: dict[str, Global] = {}
    for symbol in (symbol for module in modules for symbol in module.globals()):
        if symbol.linkage in (Linkage.EXTERNAL, Linkage.COMMON) and not symbol.is_declaration:
            winners[symbol.name] = symbol
        elif symbol.linkage in _WEAK:
            winners.setdefault(symbol.name, symbol)

    for file, module in zip(names, modules, strict=True):
        aliases: dict[Global, list[Global]] = {}
        for alias in module.aliases_and_ifuncs():
            for target in alias.initializer.globals_within():
                aliases.setdefault(target, []).append(alias)
        for loser in (*module.functions(), *module.variables()):
            if loser.linkage not in _WEAK or loser.comdat or winners[loser.name] == loser:
                continue
            if any(alias.initializer != loser for alias in aliases.get(loser, ())):
                raise RabbetError(
                    f"cannot link {file}: an alias points into its weak '{loser.name}', which another module overrides"
                )
            if loser in aliases or _ordered_section(loser):
                name = loser.name
                module.replace_with_declaration(loser)
                loser.name, loser.linkage = name + OVERRIDDEN, Linkage.INTERNAL
                for alias in aliases.get(loser, ()):
                    alias.set_operand(0, loser)


def keep_members_apart(names: Sequence[str], modules: Sequence[Module]) -> None:
    """Give each module's members a section group of their own.

    An object has one section of a name for each kind of member. So all of a kind would move up to the first, and
    `--gc-sections` would keep them together.
    """
    sections: dict[str, list[tuple[int, Global, Global | str]]] = {}
    for position, module in enumerate(modules):
        retained = set(module.used_list(USED))
        for symbol in (*module.functions(), *module.variables()):
            if (section := _ordered_section(symbol)) and not symbol.is_declaration:
                kind = symbol if symbol in retained or symbol.comdat else kind_of_member(symbol)
                sections.setdefault(section, []).append((position, symbol, kind))

    for section, members in sections.items():
        holders = dict.fromkeys(position for position, _, _ in members)
        if len(holders) == 1:
            continue
        # A linker may collect a note that is in a group.
        has_groups = modules[0].is_elf and not section.startswith(".note")
        is_variable = [symbol.kind != Kind.FUNCTION for _, symbol, _ in members]
        if is_variable != sorted(is_variable) or not (has_groups or _retain_to_keep_order(members, modules)):
            files = " and ".join(names[at] for at in holders)
            raise RabbetError(f"cannot link {files} into one module: section '{section}' would be in another order")
        for position, symbol, kind in members:
            if has_groups and isinstance(kind, str):
                symbol.comdat = modules[position].section_group(f"rabbet.{section}.{kind}.{position}")


def _retain_to_keep_order(members: Sequence[tuple[int, Global, Global | str]], modules: Sequence[Module]) -> bool:
    """A member of `llvm.used` has a section to itself. False if that would change the order within a module."""
    if _are_grouped([kind for _, _, kind in members]):
        return True
    for position, module in enumerate(modules):
        if not _are_grouped([kind for at, _, kind in members if at == position]):
            return False
        module.extend_used_list(USED, [symbol for at, symbol, _ in members if at == position])
    return True


def kind_of_member(symbol: Global) -> str:
    """What decides the flags of its section. An object has one section of a name for each set of flags."""
    if symbol.kind == Kind.FUNCTION:
        return FUNCTION
    if not symbol.is_constant_variable:
        return "thread-local" if symbol.is_thread_local else "variable"
    return (
        "relocated" if symbol.initializer.globals_within() else "mergeable" if symbol.has_unnamed_addr else "constant"
    )


def _ordered_section(symbol: Global) -> str:
    return "" if (section := symbol.section) in UNORDERED_SECTIONS else section


def _are_grouped(kinds: Sequence[object]) -> bool:
    return len(list(itertools.groupby(kinds))) == len(set(kinds))
