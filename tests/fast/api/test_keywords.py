"""Records ignore the keywords that they do not know, so a keyword that none of them knows would be dropped."""

import inspect

import pytest

import rabbet
from rabbet.api.build import run_build, run_tune, run_tune_build
from rabbet.api.link import run_link
from rabbet.api.split import run_split
from rabbet.api.twin import run_clone, run_twin
from rabbet.builder.options import BuildOptions
from rabbet.cli import build, tune
from rabbet.cli.option_groups import parse_with_inputs
from rabbet.cutter.splitting import SplitOptions
from rabbet.inputs.source_options import SourceOptions
from rabbet.layout.options import LayoutOptions, LayoutTransforms
from rabbet.layout.training import Training
from rabbet.linker.line import LinkLine
from rabbet.linker.options import LinkOptions
from rabbet.tasks.session import SessionOptions
from rabbet.toolchain.target import BuildTarget

BUILDING = [BuildOptions, SourceOptions, LinkOptions, LinkLine, LayoutTransforms, SessionOptions, BuildTarget]


@pytest.mark.parametrize(
    ("public", "inner", "records"),
    [
        (rabbet.build, run_build, [*BUILDING, LayoutOptions]),
        (rabbet.tune, run_tune, [*BUILDING, Training]),
        (rabbet.split, run_split, [SplitOptions, SessionOptions]),
        (rabbet.link, run_link, []),
        (rabbet.twin, run_twin, [SourceOptions, BuildTarget, SessionOptions]),
        (rabbet.clone, run_clone, [SourceOptions, BuildTarget]),
    ],
)
def test_each_keyword_has_a_taker_with_the_same_default(public, inner, records):
    takers = [inspect.signature(each).parameters for each in (inner, *(record.from_keywords for record in records))]
    takers += [inspect.signature(run_tune_build).parameters] if public is rabbet.tune else []
    for name, parameter in inspect.signature(public).parameters.items():
        defaults = [taker[name].default for taker in takers if name in taker]
        assert defaults, f"nothing takes `{name}`"
        assert all(default in (parameter.default, inspect.Parameter.empty) for default in defaults), name


@pytest.mark.parametrize(("command", "public"), [(build, rabbet.build), (tune, rabbet.tune)])
def test_each_flag_is_a_keyword(command, public):
    needed = ["--train", "{}"] if command is tune else []
    options, _ = parse_with_inputs(command.new_parser(), ["a.c", "-o", "a", *needed])
    assert vars(options).keys() <= inspect.signature(public).parameters.keys()
