import pytest

from ctgapi.errors import CtgError
from ctgd.agents.roles import load_catalog
from ctgd.config import ConfigFile
from ctgd.worker_config import RoleDefaults
from support.world import write

ROLE = "---\nname: tester\ndescription: Tests.\ntools: [read, bash]\n---\nWrite a test.\n"


def catalog(directory, files, **defaults):
    write(directory, files)
    return load_catalog(str(directory), RoleDefaults(**defaults))


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + ROLE,
        ROLE.replace("\n", "\r\n"),
        "\n" + ROLE.replace("name: t", "Name: T"),
        ROLE.replace("[read, bash]", "read, bash"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    assert catalog(tmp_path, {"t.md": saved}).find("tester") == catalog(tmp_path, {"t.md": ROLE}).find("Tester")


def test_a_user_role_replaces_a_built_in_one_and_gets_the_defaults_first(tmp_path):
    role = catalog(tmp_path, {"x.md": ROLE.replace("tester", "scout")}, tools=["ls", "read"]).find("scout")
    assert (role.prompt, role.tools) == ("Write a test.", ["ls", "read", "bash"])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"x.md": ROLE.replace("tools", "tool")}, "did you mean `tools`?"),
        ({"x.md": ROLE.replace("Write a test.", "")}, "no prompt"),
        ({"x.md": ROLE.replace("Tests.", "a: b: c")}, "line 3"),
        ({"x.md": ROLE.replace("Tests.", "d\nmodelClass: fsat")}, "did you mean `fast`?"),
        ({"reviewer.md": "no frontmatter"}, "frontmatter"),
        ({"x.md": ROLE, "y.md": ROLE}, "both"),
    ],
)
def test_a_faulty_file_takes_only_its_own_role_away(tmp_path, files, cause):
    found = catalog(tmp_path, {name: text.replace("tester", "reviewer") for name, text in files.items()})
    with pytest.raises(CtgError) as refusal:
        found.find("reviewer")
    assert cause in " ".join([refusal.value.message, *refusal.value.details])
    assert found.find("scout").source == "built-in"


def config(tmp_path, text):
    write(tmp_path, {"config.toml": text})
    return ConfigFile(str(tmp_path / "config.toml"))


@pytest.mark.parametrize(
    "text",
    [
        "max_token = 5",
        "max_tokens = 0",
        'max_tokens = "5k"',
        "token_limit = 5",
        "[workers]\nmax_tokens = 5",
        "[role_defaults]\nmax_tokens = 5",
        "[a.b]\nmax_tokens = 5",
        "[models.fsat]",
        "[model.fast]",
    ],
)
def test_a_doubtful_token_limit_or_route_blocks_delegation(tmp_path, text):
    with pytest.raises(CtgError, match="blocked"):
        config(tmp_path, text).read_for_workers()


@pytest.mark.parametrize(
    "text",
    [
        "max_turns = 0",
        "max_workers = 1.5",
        "idle_minutes = 40",
        "colour = 1",
        "max_turn = 9",
        "[role_defaults]\ntools = 3",
    ],
)
def test_any_other_fault_warns_and_leaves_the_finite_default(tmp_path, text):
    faulty = config(tmp_path, text)
    assert len(faulty.worker_faults()) == 1
    assert faulty.read_for_workers() == config(tmp_path, "").read_for_workers()


def test_roles_lists_routes_and_errors(own_world):
    own_world.configure('[agents.mine]\nargv = ["cat"]\n[models.fast]\nagent = "pi"\nmodel = "m"')
    write(
        own_world.home.ctg_home / "roles", {"t.md": ROLE.replace("---\nW", "modelClass: fast\n---\nW"), "bad.md": "x"}
    )
    roles = {role["name"]: role for role in own_world.json("roles")["roles"]}
    assert (roles["scout"]["route"]["agent"], roles["scout"]["error"]) == ("mine", "")
    assert "program not found: pi" in roles["tester"]["error"]
    assert "bad.md" in roles["bad"]["error"]
    assert "runs on" in own_world.ctg("roles").stdout


@pytest.mark.parametrize(
    ("agent", "resource", "cause"),
    [
        ("codex", "tools: []\nextensions: [/x]", "no extensions"),
        ("claude", "tools: [gerp]", "did you mean `grep`?"),
        ("pi", "tools: []\nskills: [absent]", "no skill `absent`"),
        ("pi", "tools: []\nmcps: [absent]", "no MCP servers"),
        ("mine", "tools: []\nskills: [any]", "cannot be given skills"),
    ],
)
def test_a_resource_that_the_agent_cannot_honour_fails_before_launch(own_world, agent, resource, cause):
    own_world.configure(f'agent = "{agent}"\n[agents.mine]\nargv = ["cat"]')
    own_world.install(agent, "touch launched")
    write(own_world.home.ctg_home / "roles", {"t.md": ROLE.replace("tools: [read, bash]", resource)})
    with pytest.raises(CtgError) as refusal:
        own_world.client.delegate_tasks(["Go."], role="tester")
    assert cause in refusal.value.message
