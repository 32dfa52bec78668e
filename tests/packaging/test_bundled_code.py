"""Which of a project's own files ship."""

import importlib

import pytest

from postroom import Service
from postroom.cdk.bundling import BundlingError, bundle, checks

SERVICE = "from postroom import Service\napp = Service('sample')\n"


def test_it_holds_what_the_code_needs_and_nothing_private(project):
    shipped = {
        "sample/__init__.py": SERVICE + "import pricing\ndef later():\n    from lazy.deep import thing\n",
        "sample/infra/database.py": "",
        "sample/templates/reçu.html": "",
        "pricing.py": "import rates",
        "rates/__init__.py": "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import only_types",
        "rates/rates.csv": "",
        "lazy/deep.py": "def more():\n    import infra.app, tests.helpers",
        "assets/logo.svg": "",
    }
    left_out = [
        *("only_types.py", "unrelated.py", "infra/app.py", "tests/helpers.py", ".env", ".git/config"),
        *("sample/.env", "sample/prod.env", "sample/.venv/x.py", "sample/env/pyvenv.cfg", "sample/env/x.py"),
        *("sample/tests/a.py", "sample/test_a.py", "sample/conftest.py", "sample/node_modules/a.js"),
        *("sample/cdk.out/a.json", "sample/notes.md", "sample/big/data.bin"),
    ]
    project.write(shipped | dict.fromkeys(left_out, ""))
    (project.root / "sample/loop").symlink_to(project.root / "sample")
    project.configure([], include=["assets"], exclude=["*.md", "sample/big/"])

    assert project.contents() == set(shipped)


def test_a_src_layout_with_handlers_in_a_second_package(project):
    handler = "from books.service import app\n@app.function()\ndef post(event, context): ..."
    project.write({"src/books/__init__.py": "", "src/books/service.py": SERVICE, "src/posting.py": handler})
    importlib.import_module("posting")

    assert project.contents("books.service") == {"books/__init__.py", "books/service.py", "posting.py"}


def test_a_project_installed_without_editable_mode_ships_from_site_packages(project, monkeypatch):
    project.install("packaged", requires=["needed"])
    project.install("needed")
    project.write({"packaged/__init__.py": SERVICE}, project.site)
    monkeypatch.chdir(project.root)

    assert {"packaged/__init__.py", "needed/__init__.py"} <= project.contents("packaged")


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        (
            "import undeclared",
            "sample/__init__.py imports undeclared, .* add undeclared to the project's dep",
        ),
        ("from . import inner", "sample/inner.py imports undeclared"),
        ("import pytest", "imports pytest, .* never deployed"),
        ("import postroom.cdk", "imports postroom.cdk, .* never deployed"),
        ("from sample import test_data", "imports sample.test_data, .* named like a test"),
    ],
)
def test_an_import_that_would_fail_on_aws_fails_at_synth(project, statement, complaint):
    project.install("undeclared")
    files = {"sample/inner.py": "import undeclared", "sample/test_data.py": ""}
    project.write(files | {"sample/__init__.py": SERVICE + statement})

    with pytest.raises(BundlingError, match=complaint):
        project.bundle()


def test_imports_that_are_guarded_unreached_or_provided_are_let_through(project):
    project.install("optional")
    project.install("layered")
    guarded = "import layered\ntry:\n    import optional\nexcept ImportError:\n    pass"
    project.write({"sample/__init__.py": SERVICE + guarded, "sample/script.py": "import optional"})
    project.configure(["layered"], provided=["layered"])

    assert project.contents() == {"sample/__init__.py", "sample/script.py"}


@pytest.mark.parametrize(
    ("files", "settings", "complaint"),
    [
        ({"sample/late.py": "def ("}, {}, r"(?s)doesn't compile.*sample/late\.py"),
        ({"sample/fast.cpython-311-darwin.so": ""}, {}, "compiled for this machine"),
        ({}, {"include": ["missing"]}, "'missing', which is not a file or folder inside"),
        ({}, {"include": ["../site-packages"]}, "not a file or folder inside"),
        ({".env": ""}, {"include": [".env"]}, "never bundled"),
        ({}, {"include": "assets"}, "include must be a list of strings"),
        ({}, {"includes": []}, "takes only include, exclude, provided"),
        ({"pyproject.toml": "[project"}, {}, "pyproject.toml is not valid TOML"),
    ],
)
def test_a_bad_project_is_refused(project, files, settings, complaint):
    project.configure([], **settings)
    project.write(files)

    with pytest.raises(BundlingError, match=complaint):
        project.bundle()


def test_a_broken_link_is_named(project):
    (project.root / "sample/gone.json").symlink_to("nowhere")

    with pytest.raises(BundlingError, match=r"can't read .*gone\.json"):
        project.bundle()


def test_a_service_declared_in_a_script_is_refused():
    script = {"__name__": "__main__", "Service": Service}
    exec("app = Service('script')", script)

    with pytest.raises(BundlingError, match="declared partly in __main__"):
        bundle(script["app"])


def test_passing_the_size_limit_names_the_largest_parts(project):
    with (project.root / "sample/model.bin").open("wb") as sparse:
        sparse.truncate(checks.LAMBDA_LIMIT + 1)

    with pytest.raises(BundlingError, match=r"Lambda allows 250\. The largest parts are sample \(250 MiB\)"):
        project.bundle()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"architecture": "amd64"}, "'arm64' or 'x86_64'"),
        ({"python_version": 3.12}, "text such as '3.13'"),
        ({"python_version": "3.9"}, "3.11 or later"),
        ({"python_version": "3.98"}, "put python3.98 on PATH"),
    ],
)
def test_a_bad_target_is_refused(project, options, complaint):
    with pytest.raises(BundlingError, match=complaint):
        project.bundle(**options)
