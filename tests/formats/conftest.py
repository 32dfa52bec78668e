import pytest

from tests.formats.archive import open_archive


@pytest.fixture
def archive():
    with open_archive() as opened:
        opened.box.advance(10)  # past the samples' writing, and short of the end of the claim among them
        yield opened
