"""`rabbet trace`."""

import itertools
from collections.abc import Sequence

from rabbet.cli.arguments import Parser
from rabbet.cli.tables import table
from rabbet.runtimes import INCLUDE_DIRECTORY
from rabbet.system.demangling import printable
from rabbet.twins.table import Block
from rabbet.twins.trace.reader import Trace

DESCRIPTION = "Show a trace: its first blocks, its hottest loops, and the IR along one iteration of a loop."


def run(argv: Sequence[str]) -> None:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.include_dir:
        return print(INCLUDE_DIRECTORY)
    if options.file is None:
        parser.error("name a trace")
    trace = Trace.load(options.file)
    threads = trace.threads if options.thread is None else [options.thread]
    if options.all:
        for thread in threads:
            for block in trace.blocks(thread):
                print(thread, _location(block))
        return None
    counts, loops = trace.counts(options.thread), trace.hottest_loops(options.thread)
    if options.loop is not None and not 1 <= options.loop <= len(loops):
        parser.error(f"there is no loop {options.loop}: the trace has {len(loops)}")
    functions = len({block.function for block in counts})
    print(f"blocks: {counts.total():,}    functions: {functions:,}    threads: {len(threads):,}")
    for thread in threads[: max(options.top, 0)]:
        print(f"\nThread {thread} begins:")
        for block in itertools.islice(trace.blocks(thread), max(options.blocks, 0)):
            print(f"  {_location(block)}")
    if loops:
        ranked = enumerate(loops[: max(options.top, 0)], 1)
        rows = [(str(rank), f"{times:,}", _location(head)) for rank, (head, times) in ranked]
        print(f"\nThe hottest loops:\n{table([('loop', 'iterations', 'head'), *rows], text_column=2)}")
        rank = options.loop or 1
        _print_iteration(rank, trace.iteration(loops[rank - 1][0], options.thread))
    return None


def _print_iteration(rank: int, path: Sequence[Block]) -> None:
    print(f"\nOne iteration of loop {rank}:" if path else f"\nNo iteration of loop {rank} was recorded whole.")
    for block in path:
        print(f"; {_location(block)}\n{block.ir}")


def _location(block: Block) -> str:
    """Its function and label, and with debug info its file and line."""
    place = f"  {printable(block.file)}:{block.line}" if block.line else ""
    return f"{printable(block.function)} %{block.name}{place}"


def _parser() -> Parser:
    parser = Parser("trace", "FILE [OPTION...]", DESCRIPTION)
    parser.add_argument("file", metavar="FILE", nargs="?")
    parser.add_argument("--blocks", metavar="N", type=int, default=20, help="how many of each thread (default: 20)")
    parser.add_argument("--top", metavar="N", type=int, default=10, help="how many loops and threads (default: 10)")
    parser.add_argument("--loop", metavar="N", type=int, help="the loop whose iteration to show (default: 1)")
    parser.add_argument("--thread", metavar="N", type=int, help="only this thread")
    parser.add_argument("--all", action="store_true", help="only list every block, behind its thread's number")
    parser.add_argument("--include-dir", action="store_true", help="only print the directory of rabbet_trace.h")
    return parser
