"""`rabbet.split`."""

from collections.abc import Callable, Iterator
from typing import Any

from rabbet.cutter.part import Part
from rabbet.cutter.splitting import SplitOptions, split_module
from rabbet.inputs.loading import load_modules
from rabbet.inputs.origins import origins_of
from rabbet.inputs.sources import Source, open_input
from rabbet.tasks.session import Session, SessionOptions


def split(
    source: Source,
    parts: int,
    *,
    assign: Callable[[str], int | None] | None = None,
    preserve_locals: bool = False,
    emit_text: bool = False,
    jobs: int | None = None,
) -> Iterator[Part]:
    """Cut a module into exactly `parts` modules of about equal cost, and yield each as soon as it is ready.

    `assign` is given each symbol's name, and returns its part's index, or None for anywhere. Closing the iterator
    stops the work.
    """
    return run_split(**locals())


def run_split(source: Source, **keywords: Any) -> Iterator[Part]:
    """Bad arguments raise here, and not at the first part."""
    options, opened = SplitOptions.from_keywords(**keywords), open_input(source)
    session_options = SessionOptions.from_keywords(origins_of([opened]), no_cache=True, **keywords)

    def cut() -> Iterator[Part]:
        with Session(session_options) as session:
            ((name, bitcode),) = session.wait(load_modules([opened], session))
            yield from split_module(name, bitcode, options, session)

    return cut()
