"""A finished part, as users get it."""


class Part:
    """One part of a module that `rabbet.split` has cut."""

    def __init__(self, index: int, bitcode: bytes, symbols: tuple[str, ...], text: str | None = None) -> None:
        self.index = index
        self.bitcode = bitcode
        self.symbols = symbols
        """What it defines, under the names that the symbols had before locals were promoted."""
        self.text = text
        """The same module as IR text, if that was asked for."""

    def __repr__(self) -> str:
        return f"<Part {self.index}: {len(self.symbols)} symbols, {len(self.bitcode)} bytes>"
