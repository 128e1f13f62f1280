import json

import pytest

from ctgd.delegation.isolated import suite
from support.isolated import commit
from support.world import git, make_repository


def package(**scripts):
    return {
        "package.json": json.dumps({"scripts": {"test": "npm run unit", "unit": "vitest", "dev": "vite"} | scripts})
    }


PYPROJECT = {
    "pyproject.toml": '[project]\nname = "a"\n[tool.pytest.ini_options]\naddopts = "-q"\n',
    "tests/test_a.py": "a = 1",
}


@pytest.mark.parametrize(
    ("argv", "before", "after", "altered"),
    [
        (["npm", "run", "test"], package(), package(unit="true"), True),
        (["npm", "run", "test"], package(), package(pretest="exit 0"), True),
        (["npm", "run", "test"], package(), package(dev="other"), False),
        (["pytest"], PYPROJECT, {"pyproject.toml": PYPROJECT["pyproject.toml"].replace("-q", "--co")}, True),
        (["pytest"], PYPROJECT, {"pytest.ini": "[pytest]\naddopts = --co"}, True),
        (["pytest"], PYPROJECT, {"pyproject.toml": PYPROJECT["pyproject.toml"].replace('"a"', '"b"')}, False),
        (["pytest", "tests/test_a.py"], PYPROJECT, {"tests/test_a.py": "a = 2"}, False),
        (["sh", "-c", "cd . && ./ci/run --all"], {"ci/run": "1"}, {"ci/run": "2"}, True),
        (["pytest"], PYPROJECT, {"tests/conftest.py": "collect_ignore = ['test_a.py']"}, True),
        (["pytest"], PYPROJECT, {"tests/conftest.py": "import os"}, False),
        (["sh", "-c", "test ! -e b"], {"a": "1"}, {"b": "1"}, False),
        (["make", "test"], {"Makefile": "1"}, {"GNUmakefile": "2"}, True),
    ],
)
def test_what_counts_as_changing_the_suite(tmp_path, argv, before, after, altered):
    base = git(make_repository(tmp_path, before), "rev-parse", "HEAD")
    assert bool(suite.changes(str(tmp_path), argv, base, commit(tmp_path, after))) == altered
