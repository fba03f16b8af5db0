import pytest

from support.reference import FOLDER, PAGES


@pytest.mark.parametrize("page", PAGES)
def test_the_reference_is_current(page):
    assert (FOLDER / page).read_text(encoding="utf-8") == PAGES[page](), "Run `make reference`."
