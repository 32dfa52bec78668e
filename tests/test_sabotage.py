import pytest

from tests.sabotage import ROOT, SABOTAGES, sabotaged


@pytest.mark.parametrize("sabotage", SABOTAGES, ids=lambda each: each.name)
def test_each_sabotage_still_fits_the_source_and_names_a_test(sabotage):
    compile(sabotaged(sabotage), sabotage.file, "exec")
    file, name = sabotage.test.split("::")
    assert f"def {name}(" in (ROOT / "tests" / file).read_text()
