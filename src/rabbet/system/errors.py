"""The errors and warnings that reach users."""

import warnings


class RabbetError(Exception):
    """The root of every error that Rabbet raises. The message names the file, the cause and the cure."""


class RabbetWarning(UserWarning):
    """A warning from Rabbet, or from the compiler or linker that it ran."""


class UsageError(RabbetError):
    """An option or argument that makes no sense."""


class ModuleError(RabbetError):
    """A fault in a module, found by code that was given its bytes and does not know its name."""

    def __init__(self, message: str, position: tuple[int, int] | None = None) -> None:
        super().__init__(message)
        self.position = position

    def in_file(self, name: str) -> RabbetError:
        where = name if self.position is None else f"{name}:{self.position[0]}:{self.position[1]}"
        return RabbetError(f"{where}: {self}")


class HandOver(RabbetError):
    """Says that the stock tool is to do the work, and why. Users see it only as the reason for a fallback."""


class MissingTarget(RabbetError):
    """Says that the tuned libLLVM lacks a target, so that the task is run again with the other. Users never see it."""


def warn(message: str) -> None:
    warnings.warn(message, RabbetWarning, stacklevel=2)


def cannot(action: str, cause: OSError) -> RabbetError:
    """The error for a failed system call: `cannot write 'a.out': No space left on device`."""
    return RabbetError(f"cannot {action}: {cause.strerror or cause}")
