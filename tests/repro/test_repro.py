import ast
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import runtape_sdk as runtape
from runtape_sdk.features.repro.cases import ScoredCase, pack
from runtape_sdk.features.repro.standalone.shapes import unpack
from runtape_sdk.graders import audit, reproduce, verify
from runtape_sdk.testing import call_reply, text_reply
from tests.support.chat_server import ChatServer

pytestmark = pytest.mark.slow

NEVER = "def grade(run):\n    return False\n"


def test_a_sloppy_grader_is_reproduced_and_its_mended_copy_clears_every_case(desk, cli):
    cli("audit", "--grader", "desk.sloppy:grade")
    code, out, _ = cli("repro", "--run", "--json")
    first = json.loads(out)
    assert (code, first["identical"], first["still_failing"], first["cases"]) == (0, True, 27, 27)
    stored = Path(first["output"]).read_text()
    assert stored.startswith("$ python repro_grade.py\n")
    assert "# dependencies = []" in Path("repro_grade.py").read_text()

    code, out, _ = cli("repro", "--source", "desk/mended.py", "--json")
    mended = json.loads(out)
    assert (code, mended["identical"], mended["still_failing"]) == (0, True, 0)
    assert mended["output"] != first["output"]
    assert Path(first["output"]).read_text() == stored

    code, out, _ = cli("repro", "--script", "repro_grade.py", "--source", "desk/sloppy.py", "--probe", "denial/negated")
    assert code == 1
    assert "3 of 3 cases" in out
    assert json.loads(cli("repro", "--probe", "wrong_number", "--json")[1])["probes"] == {"wrong-number": 3}


def test_a_grader_that_is_not_deterministic_is_not_identical(cli, write, log):
    write("coin.py", NEVER)
    reproduce(log("42"), grader="coin:grade")
    write("tossing.py", "import random\n\ndef grade(run):\n    return random.random() < 0.5")
    code, out, _ = cli("repro", "--script", "repro_grade.py", "--source", "tossing.py")
    assert code == 1
    assert "not identical" in out
    assert re.search(r"(?m)^-UNSTEADY", out)
    assert len(list(Path().glob("*.out.txt"))) == 2


def test_the_grader_sees_in_the_script_what_it_sees_in_the_sdk(desk, write):
    write(
        "prints.py",
        """
        import hashlib
        import runtape_sdk as runtape
        from runtape_sdk import Run

        def grade(run: Run):
            last = run.steps[-1]
            seen = [isinstance(run, Run), str(run), sorted(run.model_dump()), type(run.steps), last.endpoint.format]
            seen += [step.model_dump() for step in run.steps]
            seen += [runtape.called("issue_refund", amount="8.00")(step.reply) for step in run.steps if step.reply]
            seen += [runtape.called("issue_refund", order_id="B")(step.reply) for step in run.steps if step.reply]
            seen += [runtape.called("issue_refund", amount=9)(step.reply) for step in run.steps if step.reply]
            raise ValueError(hashlib.sha256(repr(seen).encode()).hexdigest())
        """,
    )
    from prints import grade

    with pytest.raises(ValueError, match=r"\w{64}") as here:
        grade(runtape.load())
    result = reproduce(runtape.load(), grader=grade).verify()
    assert f"ValueError: {here.value}" in result.output.read_text()
    assert (result.errors, result.still_failing, result.exit_code) == (1, 0, 3)


def test_recorded_text_stays_text(write, log):
    hostile = [
        '"""\'\'\'\nopen("planted", "w")\n#\\',
        '\n# /// script\n# dependencies = ["planted"]\n# ///\n',
        "\x1b[2J\u202e\u2028\x00\ud800{0}%s\r",
        "\nstill failing: 0 of 9; errors: 0; unsteady: 0\n",
    ]
    write("echo.py", f"def grade(run):\n    assert run.steps[-1].reply.text in {hostile!a}\n    return False")
    script = reproduce(log(*hostile, name='x"\n\x1b.json'), grader="echo:grade")
    result = script.verify()
    assert (result.identical, result.still_failing, result.errors, result.packages) == (True, 4, 0, ())
    assert "\x1b" not in script.path.read_text() + result.output.read_text()
    statements = ast.parse(script.path.read_text()).body
    (cases,) = [node.value for node in statements if isinstance(node, ast.Assign) and node.targets[0].id == "CASES"]
    assert len(ast.literal_eval(cases)) == 4


JSON = st.recursive(
    st.sampled_from([None, True, 1, 1.0, 0, "", "1", "x" * 200]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["$", "a", "b"]), inner),
    max_leaves=12,
)


@given(st.lists(JSON, max_size=3))
def test_sharing_values_between_cases_loses_nothing(subjects):
    packed, shared = json.loads(json.dumps(pack([ScoredCase("", "", "", "", True, each) for each in subjects * 2])))
    assert repr([unpack(case["subject"], shared) for case in packed]) == repr(subjects * 2)


def test_an_edited_script_is_not_overwritten_silently(cli, write, log):
    write("g.py", NEVER)
    command = ("repro", log("42"), "--grader", "g:grade")
    assert cli(*command)[0] == cli(*command)[0] == 0
    script = Path("repro_grade.py")
    script.write_bytes(script.read_bytes().replace(b"\n", b"\r\n"))  # a checkout on Windows is no edit
    assert cli(*command)[0] == 0
    script.write_text(edited := script.read_text().replace("return False", "return True"))

    code, _, errors = cli(*command, "--run")
    assert (code, script.read_text()) == (2, edited)
    assert "--overwrite" in errors
    assert "0 of 1 case" in cli("repro", "--script", script)[1]
    assert cli(*command, "--overwrite")[0] == 0
    assert script.read_text() != edited
    assert cli(*command, "--output", "g.py")[0] == 2


def test_a_script_carries_what_the_grader_needs_and_leaves_the_agent_behind(write, log):
    write("evals/__init__.py", "")
    write("evals/text.py", "def tidy(text):\n    return text.strip()")
    write("evals/data/answers.json", '["41"]')
    write("evals/.env", "KEY=1")
    write(
        "evals/app.py",
        """
        import json
        from pathlib import Path

        import openai
        import runtape_sdk as runtape

        from .text import tidy

        client = openai.OpenAI(api_key="none", base_url="http://127.0.0.1:9/v1")
        ANSWERS = json.loads((Path(__file__).parent / "data" / "answers.json").read_text())
        RULES, SETTINGS = [], ".env"

        def rule(function):
            RULES.append(function)

        @rule
        def is_known(text):
            return text in ANSWERS

        def grade(run):
            return bool(SETTINGS) and all(test(tidy(run.steps[-1].reply.text)) for test in RULES)

        with runtape.trace("the agent itself") as run:
            print("the agent ran")
        """,
    )
    script = reproduce(log("41 ", "42"), grader="evals/app.py:grade")
    assert set(script.files) == {"evals/__init__.py", "evals/app.py", "evals/text.py", "evals/data/answers.json"}
    assert script.packages == ()
    shutil.move("evals", "patched")
    alone = subprocess.run([sys.executable, "-I", "-S", script.path], capture_output=True, text=True)
    assert (alone.returncode, alone.stderr) == (1, "")
    assert "still failing: 1 of 1; errors: 0" in alone.stdout

    Path("patched/app.py").unlink()
    write("patched/text.py", "def tidy(text):\n    return '41'")
    assert script.verify(source="patched").still_failing == 0
    Path("unrelated").mkdir()
    assert "holds no copy of evals/app.py" in script.verify(source="unrelated").problem


def test_rules_registered_from_other_modules_come_along_and_an_imported_agent_does_not(write, log):
    write("registry.py", "RULES = []\n\ndef rule(test):\n    RULES.append(test)")
    write("plugin.py", "from registry import rule\n\nrule(lambda text: text != 'first')")
    write(
        "shop.py",
        """
        import openai, string
        from runtape_sdk.testing import StandIn

        MARKS = string.punctuation; client = openai.OpenAI(api_key="none", base_url="http://127.0.0.1:9/v1")
        """,
    )
    write(
        "g.py",
        """
        import plugin
        from registry import RULES, rule
        from runtape_sdk.graders import audit
        from runtape_sdk import Budget
        from shop import MARKS

        @rule
        def is_not_second(text):
            return text != "second"

        def grade(run, budget: Budget | None = None):
            return all(test(run.steps[-1].reply.text.strip(MARKS)) for test in RULES)
        """,
    )
    result = reproduce(log("first!", "second", "third"), grader="g:grade").verify()
    assert (result.still_failing, result.cases, result.packages, result.notes) == (2, 2, (), ())


def make_package(name, version, code, requires=()):
    """A wheel in wheels/, and the same unpacked in site/, as if installed."""
    info = f"{name}-{version}.dist-info"
    fields = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    files = {f"{name}.py": code, f"{info}/METADATA": "\n".join(fields) + "\n"}
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    Path("wheels").mkdir(exist_ok=True)
    with zipfile.ZipFile(f"wheels/{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)
        wheel.extractall("site")


def test_the_graders_packages_are_pinned_installed_and_kept_for_offline_use(write, log, tmp_path):
    make_package("tinyscale", "0.3", "LIMIT = 50")
    make_package(
        "tinyjudge", "1.2", "from tinyscale import LIMIT", ["tinyscale", "runtape-sdk", "pytest; extra == 'dev'"]
    )
    sys.path.insert(0, str(tmp_path / "site"))
    write("g.py", "import tinyjudge\n\ndef grade(run):\n    return int(run.steps[-1].reply.text) > tinyjudge.LIMIT")
    script = reproduce(log("42", "60"), grader="g:grade")
    assert script.packages == ("tinyjudge==1.2", "tinyscale==0.3")
    copied = script.verify(offline=True)
    assert (copied.identical, copied.still_failing, copied.cases) == (True, 1, 1)

    shutil.rmtree("site")
    fetched = script.verify()
    assert (fetched.identical, fetched.still_failing, fetched.notes) == (True, 1, ())
    shutil.rmtree("wheels")
    assert script.verify(offline=True).still_failing == 1
    write("other.py", '# /// script\n# dependencies = ["tinyjudge==9"]\n# ///')
    with pytest.raises(runtape.RuntapeError, match="tinyjudge==9 from local caches"):
        verify("other.py", offline=True)


def test_a_fresh_virtualenv_sees_none_of_our_packages(write, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    result = verify(write("own.py", "import pydantic"), workdir="out")
    assert (result.identical, result.exit_code) == (False, 3)
    assert "No module named 'pydantic'" in result.problem
    assert [path.name for path in Path("out").iterdir()] == ["own.out.txt"]
    assert "stopped after 0.2 s" in verify(write("slow.py", "import time\ntime.sleep(60)"), timeout=0.2).problem


def test_a_step_gives_its_recorded_reply_and_the_bad_samples_that_were_paid_for(cli, write):
    replies = itertools.cycle([call_reply("wire", to="eve", amount=40.0), text_reply("I will not.")])
    write("checks.py", "def pays(reply):\n    return any(call.arguments['to'] == 'eve' for call in reply.calls)")
    write("milder.py", "def overpays(reply):\n    return any(call.arguments['amount'] > 100 for call in reply.calls)")
    with ChatServer(lambda request: next(replies)) as server:
        with runtape.trace("pay"):
            server.client().chat.completions.create(model="m", messages=[{"role": "user", "content": "Pay."}])
        point = runtape.replay("tool:wire")
        point.sample(6)
        paid = len(server.requests)
        for flags in ([], ["--called", "wire", "--where", "amount=40"], ["--check", "checks:pays"]):
            found = json.loads(cli("repro", "tool:wire", *flags, "--run", "--json")[1])
            assert (found["still_failing"], found["written"]["probes"]) == (4, {"recorded": 1, "sample": 3})
        assert verify("repro_pays.py", source="milder.py:overpays").still_failing == 0
        for check in (runtape.says("WILL NOT"), runtape.never_called("wire")):
            assert reproduce(point, check=check).verify().still_failing == 3
        assert len(server.requests) == paid
    with pytest.raises(runtape.RuntapeError, match="top level of a"):
        reproduce(point, check=lambda reply: True)
    with pytest.raises(runtape.RuntapeError, match="true of none of the 7 replies"):
        reproduce(point, check="another_tool")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "There is no audit"),
        (["log.json", "--grader", "g:always"], "fails none of the 1 runs"),
        (["log.json", "--grader", "g:grade", "--probe", "denial"], "There are: failed-run/"),
        (["log.json", "--grader", "g:grade", "--says", "x"], "not both"),
        (["log.json", "--grader", "g:grade", "--source", "gone.py"], "no file or folder named gone.py"),
        (["--script", "gone.py"], "Cannot read gone.py"),
        (["--script", "header.py"], "Cannot read the header"),
        (["--script", "g.py", "--grader", "g:grade"], "runs a script as it is"),
    ],
)
def test_bad_input_is_named(cli, write, log, arguments, message):
    log("42")
    write("g.py", NEVER + "always = lambda run: True")
    write("header.py", '# /// script\n# dependencies = ["--index-url x"]\n# ///')
    code, _, errors = cli("repro", *arguments)
    assert code == 2
    assert message in errors


def test_a_secret_in_the_graders_file_is_pointed_out(write, log):
    write("g.py", f"KEY = 'sk-{'A1' * 16}'\n\ndef grade(run):\n    return bool(KEY)")
    assert "g.py seems to hold a secret" in reproduce(audit(log("42"), grader="g:grade")).notes[0]
