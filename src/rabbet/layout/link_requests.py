"""What a link within the user's own build is to do about profiles. The environment tells it.

`RABBET_USE_PROFILE` names a profile to apply. `rabbet tune --build` sets `RABBET_TUNE` instead, to a directory for the
step that it has reached. Each link leaves its output's path there, and gives its program a file to count in.
"""

import enum
import hashlib
import os
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

from rabbet.layout.builds import LayoutSteps
from rabbet.layout.options import LayoutOptions
from rabbet.layout.profile import ir_graphs
from rabbet.layout.profile.file import Profile, share_of
from rabbet.layout.profile.ir_graphs import IrModule
from rabbet.layout.profile.live import with_default_path
from rabbet.system.errors import RabbetError
from rabbet.system.files import read_file, write_file

USE_PROFILE, TUNE = "RABBET_USE_PROFILE", "RABBET_TUNE"
NOT_TRAINED = "it is not among the programs that the profile has trained"


class Step(enum.Enum):
    """One of the builds of `rabbet tune --build`."""

    PLAIN = "plain"
    COUNTING_IR = "counting-ir"
    COUNTING_BLOCKS = "counting-blocks"
    OPTIMIZED = "optimized"
    TUNED = "tuned"


class StepDirectory(NamedTuple):
    """Through which `tune` and the links of one build talk. Its name is the step's."""

    path: str

    @classmethod
    def new(cls, scratch: str, step: Step, known: Profile) -> Self:
        """`known` has what the earlier steps have found."""
        os.makedirs(os.path.join(path := os.path.join(scratch, step.value), "links"))
        known.save((directory := cls(path)).profile)
        return directory

    @property
    def step(self) -> Step:
        return Step(os.path.basename(self.path))

    @property
    def profile(self) -> str:
        return os.path.join(self.path, "profile")

    def counts_of(self, output: str) -> str:
        return os.path.join(self.path, f"{_id_of(output)}.profile")

    def status_of(self, output: str) -> str:
        """An empty file with its mode and its times."""
        return os.path.join(self.path, f"{_id_of(output)}.status")

    def instrumented_in(self, output: str) -> list[IrModule]:
        return ir_graphs.unpack(read_file(os.path.join(self.path, f"{_id_of(output)}.graphs")))

    def note_link(self, output: str, instrumented: Sequence[IrModule]) -> None:
        write_file(os.path.join(self.path, f"{_id_of(output)}.graphs"), ir_graphs.pack(instrumented))
        write_file(os.path.join(self.path, "links", _id_of(output)), os.fsencode(os.path.abspath(output)))

    def outputs(self) -> list[str]:
        return sorted(os.fsdecode(read_file(entry.path)) for entry in os.scandir(os.path.join(self.path, "links")))


class LinkRequest(NamedTuple):
    """For every link of one command."""

    path: str
    profile: Profile
    directory: StepDirectory | None

    @classmethod
    def from_environment(cls) -> Self:
        directory = StepDirectory(os.environ[TUNE]) if os.environ.get(TUNE) else None
        path = directory.profile if directory else os.environ[USE_PROFILE]
        if not os.path.isabs(path) and not os.path.exists(path):
            raise RabbetError(f"{USE_PROFILE}: there is no '{path}' in '{os.getcwd()}'; give its whole path")
        return cls(path, Profile.load(path), directory)

    @property
    def is_within_tune(self) -> bool:
        return self.directory is not None

    def steps_for(self, output: str) -> LayoutSteps | None:
        """None for a plain link. A program that has not trained gets one, since all its code would seem cold."""
        step, counts = self.directory.step if self.directory else Step.TUNED, self.profile.ir_counts
        if step is Step.PLAIN or (self.profile.programs and program_name(output) not in self.profile.programs):
            return None
        layouts = {
            Step.COUNTING_IR: LayoutOptions(pgo_instrument=True),
            Step.COUNTING_BLOCKS: LayoutOptions(wants_map=True, instrument=True, pgo_counts=counts),
            Step.OPTIMIZED: LayoutOptions(wants_map=True, pgo_counts=counts),
            Step.TUNED: LayoutOptions(wants_map=True, profile=share_of(self.profile, program_name(output))),
        }
        return LayoutSteps(layouts[step], self.path)

    def finish(self, output: str, steps: LayoutSteps | None) -> None:
        """After the link has succeeded."""
        if self.directory and os.path.isfile(output):
            if self.directory.step in (Step.COUNTING_IR, Step.COUNTING_BLOCKS):
                counts = os.fsencode(self.directory.counts_of(output))
                write_file(output, with_default_path(read_file(output), counts), executable=True)
            self.directory.note_link(output, steps.instrumented if steps else [])


def program_name(output: str) -> str:
    """What a profile knows it by: the same in another directory, in a library's next version, and with cargo's hash."""
    return re.sub(r"-[0-9a-f]{16}(?=$|\.so)|(?<=\.so)\..*", "", os.path.basename(output))


def _id_of(output: str) -> str:
    return hashlib.sha256(os.fsencode(os.path.abspath(output))).hexdigest()[:32]
