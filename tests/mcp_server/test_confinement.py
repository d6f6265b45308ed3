import json
import sys
from pathlib import Path

import pytest

from runtape_sdk.core.errors import BadOption
from runtape_sdk.graders import audit
from runtape_sdk.jobs import list_jobs
from runtape_sdk.mcp_server.permissions import Workspace

LOG = json.dumps([{"messages": [{"role": "user", "content": "Sum?"}, {"role": "assistant", "content": "42"}]}])
GRADER = "import os\nfrom os import getcwd\n\ndef grade(run):\n    return True\n"
STEP = {"reference": "tool:refund"}


@pytest.fixture(autouse=True)
def files(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "path", [str(tmp_path / "outside"), str(tmp_path / "project" / "src"), *sys.path])
    for name in ("../outside/elsewhere.py", "own.py", "src/shop_app/graders.py", "json.py", "v/site-packages/lib.py"):
        write(name, GRADER)
    write("src/shop_app/__init__.py")
    write("../outside/log.json", LOG)
    write("log.json", LOG)
    links = {"door": "", "linked.py": "elsewhere.py", "logs/a.json": "log.json", "tests/test_a.json": "log.json"}
    for link, target in (links | {"out/repro_grade.py": "new.py", "logs/baseline.json": "new.json"}).items():
        Path(link).parent.mkdir(exist_ok=True)
        Path(link).symlink_to(tmp_path / "outside" / target)
    yield
    sys.modules.pop("elsewhere", None)


def test_no_path_leads_out_of_the_working_folder(agent, tmp_path):
    for tool, arguments in [
        ("ls", {"source": "../outside"}),
        ("ls", {"source": str(tmp_path / "outside" / "log.json")}),
        ("ls", {"source": "~/outside"}),
        ("ls", {"source": "door"}),
        ("ls", {"source": "door/../outside"}),
        ("ls", {"source": "logs"}),
        ("show", {"reference": "logs/a.json"}),
        ("show", {"run": "../outside/log.json"}),
        ("show", STEP | {"from": "logs"}),
        ("results", {"reference": "../outside/log.json"}),
        ("ablate", STEP | {"tools": "door/log.json"}),
        ("fix", STEP | {"write_test": "../test_a.py"}),
        ("fix", STEP | {"write_test": "tests/test_a.py"}),
        ("diff", {"good": "log.json, ../outside/log.json", "bad": "log.json"}),
        ("audit", {"grader": "own:grade", "runs": ["log.json", "door"]}),
        ("audit", {"grader": "linked.py:grade"}),
        ("patch", STEP | {"environment": "own:grade", "grader": "own:grade", "arg": "client=@linked.py:grade"}),
        ("suite", {"file": "linked.py"}),
        ("suite", {"file": "own.py", "junit": "../junit.xml"}),
        ("suite", {"file": "logs/tasks.py", "update_baseline": True}),
        ("triage", {"runs": "logs"}),
        ("compare", {"prompt_file": "door/log.json"}),
        ("compare", {"prompt_file": "log.json", "old_prompt_file": "../outside/log.json"}),
        ("grep", {"text": "42", "from": "door"}),
        ("repro", {"workdir": ".."}),
        ("repro", {"workdir": "out"}),
        ("repro", {"workdir": "src", "output": "../../x.py"}),
        ("repro", {"include": "logs"}),
        ("repro", {"script": "linked.py"}),
        ("repro", {"script": "own.py", "source": "linked.py:grade"}),
    ]:
        assert "is outside the working folder" in agent.refused(tool, **arguments), (tool, arguments)
    Path("loop").symlink_to("loop")
    for unusable in ("a\0b", "x" * 5000, "~no-such-user/x", "loop/../door"):
        assert "cannot be used as a path" in agent.refused("ls", source=unusable)
    assert list_jobs() == []
    assert len(agent("ls", source="src/../log.json")["result"]) == 1


@pytest.mark.parametrize(
    ("target", "sentence"),
    [
        ("os:getcwd", "holds no module os"),
        ("elsewhere:grade", "holds no module elsewhere"),
        ("linked:grade", "holds no module linked"),
        ("os.py:getcwd", "Cannot read os.py"),
        ("own:getcwd", "does not define getcwd"),
        ("own:os.getcwd", "does not define os.getcwd"),
        ("own:grade.__globals__", "does not define"),
        ("json.py:grade", "has the name of the module json"),
        ("v/site-packages/lib.py:grade", "belongs to an installed package"),
        ("own", "Expected MODULE:FUNCTION"),
    ],
)
def test_only_the_project_s_own_code_is_run(target, sentence):
    with pytest.raises(BadOption, match=sentence):
        Workspace().code(target)


def test_the_project_s_code_is_found_without_importing_it():
    for target in ("own:grade", "own.py:grade", "shop_app.graders:grade", "src/shop_app/graders.py:grade"):
        Workspace().code(target)
    assert not {"own", "shop_app"} & set(sys.modules)


def test_an_audit_cannot_bring_in_a_grader_from_elsewhere(agent):
    audit("log.json", grader="../outside/elsewhere.py:grade")
    assert "is outside the working folder" in agent.refused("repro", run=True)


def test_the_key_goes_only_where_the_user_has_allowed(connect, model):
    call = {"reference": "tool:book_room", "base_url": model.base_url}
    assert "--allow-base-url" in connect().refused("ablate", **call)
    allowing = connect(base_urls=(f"{model.base_url}/",))
    assert "--allow-hosted-tools" in allowing.refused("ablate", **call, allow_hosted_tools=True)
    assert "--allow-base-url" in allowing.refused("ablate", **call | {"base_url": f"{model.base_url}/other"})
    judge = {"judged": "It books a room.", "judge_base_url": f"{model.base_url}/other"}
    assert "--allow-base-url" in allowing.refused("ablate", **call, **judge)
    assert "--allow-base-url" in allowing.refused("fix", **call, repair_base_url=f"{model.base_url}/other")
    assert "--allow-base-url" in allowing.refused("compare", model="new", old_base_url=f"{model.base_url}/other")
    assert list_jobs() == []
