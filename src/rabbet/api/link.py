"""`rabbet.link`."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from rabbet.inputs.joining import link_members
from rabbet.inputs.loading import DEFAULT_CLANG_FLAGS, load_modules
from rabbet.inputs.origins import origins_of, other_machine_of
from rabbet.inputs.sources import Source, as_list, open_input
from rabbet.tasks.session import Session, SessionOptions
from rabbet.tasks.task import Task
from rabbet.toolchain.target import BuildTarget


def link(sources: "Source | Iterable[Source]", *, emit_text: bool = False) -> bytes:
    """Join modules by the static linker's rules. The result is bitcode, or IR text with `emit_text`."""
    return run_link(**locals())


def run_link(sources: "Source | Iterable[Source]", emit_text: bool, **keywords: Any) -> bytes:
    inputs = [open_input(source, number) for number, source in enumerate(as_list(sources), 1)]
    target = BuildTarget(other_machine_of(inputs))
    with Session(SessionOptions.from_keywords(origins_of(inputs), no_cache=True, **keywords)) as session:
        modules = session.wait(load_modules(inputs, session, [*target.clang_flags, *DEFAULT_CLANG_FLAGS]))
        subject = modules[0].name + (f" and {len(modules) - 1} more" if len(modules) > 1 else "")
        return session.wait(Task(partial(link_members, modules, emit_text), "link", subject))
