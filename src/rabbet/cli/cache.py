"""`rabbet cache`."""

from collections.abc import Sequence

from rabbet.cli.arguments import Parser
from rabbet.tasks.cache.store import Store, parse_size

DESCRIPTION = """\
  info     show where the cache is, and how full
  prune    evict the least recently used entries until it is within its limit
  clear    remove every entry

RABBET_CACHE_DIR moves the cache, and RABBET_CACHE_SIZE sets its limit. All three are safe during a build.\
"""


def run(argv: Sequence[str]) -> None:
    parser = Parser("cache", "info | prune [--max-size SIZE] | clear", DESCRIPTION)
    parser.add_argument("action", choices=("info", "prune", "clear"), help="what to do")
    parser.add_argument("--max-size", metavar="SIZE", help="prune to this size, such as 500M, not to the limit")
    options = parser.parse_args(argv)
    if options.max_size and options.action != "prune":
        parser.error("--max-size goes with prune")

    store = Store.from_environment()
    if options.action == "info":
        usage = store.usage()
        print(f"directory: {store.directory}")
        print(f"entries:   {usage.entries}")
        print(f"size:      {_readable(usage.size)}")
        print(f"limit:     {_readable(store.limit)}")
    elif options.action == "prune":
        store.prune(parse_size(options.max_size) if options.max_size else store.limit)
    else:
        store.prune(0)


def _readable(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / (1 << 10 * power):.1f} {'KMGT'[power - 1]}iB" if power else f"{size} B"
