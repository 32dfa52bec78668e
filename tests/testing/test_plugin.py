"""The pytest plugin, as another project meets it. Its `box` fixture is what the other tests here use."""

import subprocess
import sys

TESTS = """
import sys

def test_unused():
    assert "postroom.testing.pytest_plugin" in sys.modules
    assert not {"boto3", "botocore", "pydantic", "moto", "aws_cdk"} & sys.modules.keys()

def test_unconfigured(box):
    pass
"""


def test_it_costs_nothing_unused_and_says_how_to_name_an_app(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.pytest.ini_options]\n")
    (tmp_path / "test_it.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 passed, 1 error" in output
    assert 'set app = "module:attribute" under [tool.postroom]' in output
