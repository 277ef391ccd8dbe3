"""Having lld join the bitcode that it chose into one module, where the files cannot be compiled apart."""

from collections.abc import Callable, Sequence
from functools import partial

from rabbet.inputs import thin_modules
from rabbet.inputs.sources import NamedModule
from rabbet.linker.lto.choosing import ChosenBitcode
from rabbet.linker.lto.resolution import Loaded, Resolution
from rabbet.llvm.hacks.bitstream import may_have_thin_summary
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task

JOINED = "the joined bitcode"


def join_bitcode(chosen: ChosenBitcode, session: Session) -> Flow[NamedModule]:
    """Raises HandOver if the link is lld's to compile."""
    return NamedModule(JOINED, (yield from _join(chosen.files, chosen.resolution, session)))


def _join(files: Sequence[Loaded], resolution: Resolution, session: Session) -> Flow[bytes]:
    """lld joins only modules without a ThinLTO summary, so any others are first made into such."""
    options = resolution.options
    kinds = {may_have_thin_summary(file.content) for file in files}
    if kinds == {False}:
        return resolution.joined_bitcode(resolution.loaded)
    is_mixed = len(kinds) > 1
    prepare = thin_modules.as_full_among_full if is_mixed else thin_modules.as_full
    packed = yield from session.gather(_rewritten(prepare, file.content, session) for file in files)
    prepared = list(map(thin_modules.Prepared.unpack, packed))
    link = thin_modules.Link(is_mixed, options.makes_library, options.is_on("gc-sections"))
    thin_modules.check_joinable([file.name for file in files], prepared, link)
    plain = (each.bitcode for each in prepared)
    loaded = [item._replace(content=next(plain)) if item.is_bitcode else item for item in resolution.loaded]
    joined = resolution.joined_bitcode(loaded)
    return (yield from _rewritten(thin_modules.put_thin_structors_last, joined, session)) if is_mixed else joined


def _rewritten(rewrite: Callable[[bytes], bytes], bitcode: bytes, session: Session) -> Promise[bytes]:
    return session.cached_call(Task(partial(rewrite, bitcode), "read", JOINED, len(bitcode)))
