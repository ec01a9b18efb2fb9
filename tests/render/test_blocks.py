from importlib.resources import files
from typing import get_args

import pytest

from ledger.render.blocks import Block, Chart, TimeChart

KINDS = [block_type.kind for block_type in get_args(Block.__value__)]


def test_block_kinds_are_unique():
    assert TimeChart.kind == Chart.kind  # A template receives both as an SVG image.
    assert len(set(KINDS)) == len(KINDS) - 1


@pytest.mark.parametrize(("template_name", "pattern"), [("page.html", '"{kind}"'), ("page.typ", "\n  {kind}: ")])
def test_template_handles_every_block_kind(template_name, pattern):
    template = (files("ledger.reports") / "templates" / template_name).read_text(encoding="utf-8")
    assert [kind for kind in KINDS if pattern.format(kind=kind) not in template] == []
