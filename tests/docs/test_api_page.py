import re

from projects import ROOT

import xvecflow


def test_the_page_documents_exactly_the_public_names():
    names = re.findall(r"^::: xvecflow\.(.+)$", (ROOT / "docs/api.md").read_text(), re.M)
    assert sorted(names) == sorted(xvecflow.__all__)
