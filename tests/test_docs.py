"""The manual's examples run, page by page, in an empty directory."""

import pytest
from helpers.docs import BLOCK, find_figures, run_page
from refresh import METHODS_PAGE, ROOT, render_methods_page

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.filterwarnings("ignore::fuzzyfit.FitWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)
    for figure in find_figures(page, tmp_path):
        assert figure.exists(), "run tests/refresh.py --figures"


def test_method_table_current():
    assert METHODS_PAGE.read_text("utf-8") == render_methods_page(), "run tests/refresh.py --table"
