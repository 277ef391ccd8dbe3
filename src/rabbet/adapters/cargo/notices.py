"""Telling of a fault of the shared cache once in a command of cargo's, which may do LTO many times."""

import os
import stat
from contextlib import suppress

from rabbet.system.errors import warn
from rabbet.tasks.session import SessionOptions


class CargoCommand:
    """What the LTOs of one command have in common."""

    def __init__(self, name: str, shim: str) -> None:
        """Its name is cargo's process, and a word that no other command has."""
        self.shim = shim
        self._process, self._mark = name.partition("-")[0], os.path.join(os.path.dirname(shim), f"fault-{name}")

    def adapted(self, options: SessionOptions) -> SessionOptions:
        """Without whatever has failed already."""
        with suppress(OSError), open(self._mark) as mark:
            place = options.shared if mark.read().startswith("cannot write") else None
            options = options._replace(shared=place and place._replace(writes=False))
        return options._replace(tell_of_sharing=self._tell)

    def _tell(self, message: str) -> None:
        try:
            with open(self._mark, "x", errors="replace") as mark:
                mark.write(message)
        except FileExistsError:
            return
        except OSError:
            pass
        # cargo keeps what we say, and repeats it for as long as the program is fresh. So say it beside cargo, unless
        # that writes to a file, where it would write over us.
        with suppress(OSError):
            if not stat.S_ISREG(os.stat(stream := f"/proc/{self._process}/fd/2").st_mode):
                with open(stream, "w", errors="replace") as messages:
                    print("\r\033[K" * messages.isatty() + f"rabbet: warning: {message}", file=messages)
                return
        warn(message)
