import pytest

import rabbet
from rabbet.layout.options import LayoutOptions, LayoutTransforms
from rabbet.linker.options import Product
from rabbet.system.errors import UsageError


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, LayoutOptions()),
        ({"address_map": True}, LayoutOptions(wants_map=True)),
        ({"instrument": True}, LayoutOptions(wants_map=True, instrument=True)),
        (
            {"profile": "p", "interleave": 1},
            LayoutOptions(wants_map=True, profile="p", features=LayoutTransforms(interleave=True)),
        ),
    ],
)
def test_keywords_become_a_record(keywords, expected):
    assert LayoutOptions.from_keywords(Product.EXECUTABLE, **keywords) == expected


@pytest.mark.parametrize(
    ("product", "keywords", "complaint"),
    [
        (Product.EXECUTABLE, {"instrument": True, "profile": "p"}, "choose one"),
        (Product.EXECUTABLE, {"clone_paths": False}, "only with --profile"),
        (Product.OBJECT, {"instrument": True}, "cannot go with -c"),
    ],
)
def test_contradictions_are_refused(product, keywords, complaint):
    with pytest.raises(UsageError, match=complaint):
        LayoutOptions.from_keywords(product, **keywords)


def test_features_without_a_profile_are_warned_of():
    with pytest.warns(rabbet.RabbetWarning, match="no effect"):
        LayoutOptions.from_keywords(Product.EXECUTABLE, instrument=True, interleave=True)
