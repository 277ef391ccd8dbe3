"""Bytes on their way to a C helper and back."""

import ctypes
from typing import Self


class Buffer(ctypes.Structure):
    """That of `system/buffer.h`."""

    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_uint64), ("capacity", ctypes.c_uint64))

    @classmethod
    def over(cls, content: bytes) -> Self:
        """For a helper to read. It keeps the bytes alive, and does not copy them."""
        return cls(content, len(content), 0)

    def take(self, helper: ctypes.CDLL) -> bytes:
        """What that helper has written, whose memory it then frees."""
        content = ctypes.string_at(ctypes.c_void_p.from_buffer(self), self.size) if self.size else b""
        helper.release(ctypes.byref(self))
        return content
