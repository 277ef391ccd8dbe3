"""Work for a tuned CPython that its PGO task has not trained: tools from the standard library, on its own sources.

The argument is the number of rounds. It prints a digest of all results.
"""

import argparse
import ast
import asyncio
import configparser
import csv
import difflib
import email
import fractions
import hashlib
import heapq
import html.parser
import io
import ipaddress
import logging
import pprint
import string
import symtable
import sys
import textwrap
import tokenize
import tomllib
import urllib.parse
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

SOURCE = Path(textwrap.__file__).read_text()
WORDS = SOURCE.split()


@dataclass(order=True)
class Item:
    weight: int
    name: str


def source_tools() -> object:
    text = ast.unparse(ast.parse(SOURCE))
    tokens = Counter(token.type for token in tokenize.generate_tokens(io.StringIO(text).readline))
    changes = list(difflib.unified_diff(SOURCE.splitlines(), text.splitlines()))
    return tokens, changes, len(symtable.symtable(text, "text", "exec").get_children())


def formats() -> object:
    table = "".join(f'[t{n}]\nname = "{n:x}"\nvalues = [{n}, {n}.5]\n' for n in range(150))
    settings, sheet, page = configparser.ConfigParser(), io.StringIO(), html.parser.HTMLParser()
    settings.read_string(table)
    csv.writer(sheet).writerows(map(dict.values, tomllib.loads(table).values()))
    page.feed("".join(f'<p class="c{n}">{html.escape(word)}</p>' for n, word in enumerate(WORDS[:600])))
    mail = email.message_from_string("".join(f"X-{n}: {word}\n" for n, word in enumerate(WORDS[:200])) + "\n" + SOURCE)
    return pprint.pformat({name: dict(settings[name]) for name in settings}), sheet.getvalue(), mail.as_string()


def requests() -> object:
    log = logging.Logger("requests")
    log.addHandler(logging.StreamHandler(stream := io.StringIO()))

    async def serve(number: int) -> str:
        await asyncio.sleep(0)
        address = urllib.parse.urlsplit(f"//{ipaddress.ip_address(number << 12)}/?q={number}")
        log.info("%s asks for %r", address.hostname, urllib.parse.parse_qs(address.query))
        return string.Template("$name").substitute(name=WORDS[number])

    async def serve_all() -> list[str]:
        return await asyncio.gather(*map(serve, range(300)))

    return asyncio.run(serve_all()), stream.getvalue()


def objects() -> object:
    parser = argparse.ArgumentParser("tool")
    for number in range(60):
        parser.add_argument(f"--option-{number}", type=int, help=" ".join(WORDS[number:][:20]).replace("%", ""))
    items = heapq.nsmallest(200, (Item(len(word), word) for word in WORDS))
    return parser.format_help(), list(map(asdict, items)), sum(fractions.Fraction(1, n) for n in range(1, 400))


if __name__ == "__main__":
    for _ in range(int(sys.argv[1])):
        results = [work() for work in (source_tools, formats, requests, objects)]
    print(hashlib.sha256(repr(results).encode()).hexdigest())
