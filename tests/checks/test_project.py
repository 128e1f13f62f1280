import pytest

from ctgapi.errors import CtgError
from ctgd.checks.draft import draft_text, usual_checks
from ctgd.checks.project import load_project
from support.world import write

CLEAN = 'suite = "unit"\ngate = "always"\n[checks.unit]\nargv = ["pytest", "-q"]\ntimeout = 60\n'


def load(directory, content):
    write(directory, {".ctg.toml": content})
    return load_project(str(directory))


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("argv", "Argv").replace("checks", "CHECKS").replace("always", "Always"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("timeout", "timout"), "checks.unit.timout: unknown key; did you mean `timeout`?"),
        (CLEAN.replace("[checks.", "[check."), "did you mean `checks`?"),
        (CLEAN.replace('["pytest", "-q"]', '"pytest -q"'), "must be a list of words"),
        (CLEAN.replace('["pytest", "-q"]', "[]"), "checks.unit.argv"),
        (CLEAN.replace("60", "-1"), "greater than 0"),
        (CLEAN.replace("60", "nan"), "checks.unit.timeout"),
        (CLEAN.replace("60", "true"), "checks.unit.timeout"),
        (CLEAN.replace('suite = "unit"', 'suite = "unti"'), "did you mean `unit`?"),
        (CLEAN + "Timeout = 5", "given twice"),
        (CLEAN + 'rewrites = ["../x"]', "without `..`"),
        (CLEAN + "oops", "not valid TOML"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        pytest.param("x = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * 70_000, "larger than 64 KiB", id="large"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, content, cause):
    with pytest.raises(CtgError) as refusal:
        load(tmp_path, content)
    assert cause in " ".join([refusal.value.message, *refusal.value.details])


@pytest.mark.parametrize(
    ("files", "argv"),
    [
        ({"package.json": '{"scripts": {"test": "vitest"}}', "pnpm-lock.yaml": ""}, ["pnpm", "run", "test"]),
        ({"package.json": "[broken", "Makefile": "test: build\n\ttrue\n"}, ["make", "test"]),
        ({"pyproject.toml": "", "uv.lock": "", "Makefile": "test := 1\n"}, ["uv", "run", "pytest", "-q"]),
        ({"tests/test_a.py": ""}, ["pytest", "-q"]),
        ({"Cargo.toml": ""}, ["cargo", "test"]),
        ({"go.mod": ""}, ["go", "test", "./..."]),
    ],
)
def test_the_draft_finds_the_usual_command_and_is_valid(tmp_path, files, argv):
    write(tmp_path, files)
    project = load(tmp_path, draft_text(usual_checks(str(tmp_path))))
    assert project.checks[project.suite].argv == argv


def test_init_writes_a_draft_once_and_runs_nothing(world):
    write(world.repo, {"Makefile": "test:\n\ttouch ../ran\n"})
    world.ctg("init")
    write(world.repo, {".ctg.toml": (edited := (world.repo / ".ctg.toml").read_text() + "# mine\n")})
    assert "exists" in world.ctg("init").stdout
    assert (world.repo / ".ctg.toml").read_text() == edited
    assert not (world.scratch / "ran").exists()
    assert world.client.check()[0].passed
