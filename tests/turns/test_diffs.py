"""A fix to the user's own text is a diff that git applies. The model is a stand-in."""

import html
import json
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

import runtape_sdk as runtape
from runtape_sdk.core.interventions import AddRule, Remove, Replace, SetOption
from runtape_sdk.core.run import Endpoint, Run, Step
from runtape_sdk.executors.point import Point
from runtape_sdk.features.fix.candidates import describe_tool, mark_as_data, own_fix
from runtape_sdk.features.fix.source_diff import diff_of
from runtape_sdk.report.fix import how_to_apply
from runtape_sdk.testing import call_reply
from runtape_sdk.wire.context import Context
from tests.support.stories import exchange

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="It needs git.")

A, B, C = "You work at a bicycle shop.", "Always offer store credit first.", "Sign as the whole team."
NEW = 'Say "card" in C:\\pay, as {it\'s} 100% right.'
FILES = {
    "lines.md": f"{A}\n{B}\n{C}\n",
    "crlf.md": f"{A}\r\n\r\n{B}\r\n\r\n{C}\r\n",
    "no final newline.txt": f"{A} {C}\n{B}",
    "bom.txt": f"\ufeff{B}\t \n- {A}  \n- {C}\n",
    "wrapped.txt": f"{A} {C} {B} Be kind to all of our customers, whatever it is that they\nask for.\n",
    "joined.py": f'PROMPT = (\n    "{A} "\n    "{B} "\n    "{C}"\n)\n',
    "split.py": f"PROMPT = ('{A} Always offer '  # ours\r\n          'store credit first. {C}')",
    "triple.py": f'import textwrap\nPROMPT = textwrap.dedent("""\\\n    {A}\n    {B}\n    {C}\n""")\n',
    "escapes.py": f'PROMPT = "{A}\\n\\nAlways offer store\\x20credit first.\\n{C}"\n',
    "formatted.py": f'shop = "bicycle"\nPROMPT = f"You work at a {{shop}} shop. {B} {C}"\n',
    "settings.json": json.dumps({"prompt": f"{A}\n{B}\n{C}"}, indent=2),
}


def prompt_in(name):
    if name.endswith(".py"):
        return runpy.run_path(name)["PROMPT"]
    text = Path(name).read_text("utf-8-sig")
    return json.loads(text)["prompt"] if name.endswith(".json") else text


def point_for(prompt, *messages, **request):
    sent = [{"role": "system", "content": prompt}, {"role": "user", "content": "Hello."}, *messages]
    given = {"model": "stand-in", "messages": sent, **request}
    step = Step(span_id="1", kind="model", name="stand-in", given=given, endpoint=Endpoint(format="openai.chat"))
    return Point(Run(id="1", name="turn", steps=(step,)), step)


def fix_by(point, edit, text=B):
    context = Context(point.wire, point.request)
    return own_fix("own", edit(next(context.id_of(leaf) for leaf in context.leaves if leaf.text == text)), context)


def apply(diff):
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=diff.encode(), check=True)


EDITS = {
    "remove": lambda piece: Remove(pieces=(piece,)),
    "replace": lambda piece: Replace(piece=piece, text=NEW),
    "add": lambda piece: AddRule(text=NEW),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", FILES)
def test_once_it_is_applied_the_program_has_the_prompt_that_was_graded(name, edit):
    Path(name).write_bytes(FILES[name].encode())
    point = point_for(prompt_in(name))
    fix = fix_by(point, EDITS[edit])
    apply(diff_of(fix, point))
    assert prompt_in(name).split() == fix.apply(Context(point.wire, point.request))["messages"][0]["content"].split()
    assert (b"\r" in (data := Path(name).read_bytes())) == ("\r" in FILES[name])
    assert data.count(b"\r\n") in (0, data.count(b"\n")) and data.endswith(b"\n") == FILES[name].endswith("\n")


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("lines.md", f"{A}\n{C}\n"),
        ("crlf.md", f"{A}\r\n\r\n{C}\r\n"),
        ("joined.py", f'PROMPT = (\n    "{A} "\n    "{C}"\n)\n'),
        ("triple.py", FILES["triple.py"].replace(f"    {B}\n", "")),
    ],
)
def test_a_deletion_leaves_no_empty_line(name, left):
    Path(name).write_bytes(FILES[name].encode())
    point = point_for(prompt_in(name))
    apply(diff_of(fix_by(point, EDITS["remove"]), point))
    assert Path(name).read_bytes() == left.encode()


def test_a_rule_goes_after_the_tag_that_ends_a_prompt_in_a_yaml_block():
    Path("desk.yaml").write_text(f"prompt: |\n  <rules>\n  {A}\n  {B}\n  </rules>\nname: desk\n")
    point = point_for(f"<rules>\n{A}\n{B}\n</rules>")
    apply(diff_of(fix_by(point, lambda _: AddRule(text="Note: be brief.")), point))
    assert Path("desk.yaml").read_text().endswith("  </rules>\n\n  Note: be brief.\nname: desk\n")


def test_a_tools_docstring_is_extended():
    Path("tools.py").write_text('def refund(to):\n    """Refund an order."""\n')
    point = point_for(
        A, tools=[{"type": "function", "function": {"name": "refund", "description": "Refund an order."}}]
    )
    apply(diff_of(describe_tool("describe", "refund", "Refund an order.", 'Ask "where to?"'), point))
    assert runpy.run_path("tools.py")["refund"].__doc__ == 'Refund an order. Ask "where to?"'


def test_there_is_no_diff_for_a_fix_that_is_not_wholly_in_the_files():
    Path("desk.py").write_text(f'PROMPT = "{A} Always offer %s credit first. {C}" % kind\nNOTE = r"{NEW[-12:]}"\n')
    Path("note.md").write_text(note := "The lamp came back on Monday. Its shade was torn in two places.")
    point = point_for(f"{A} {B} {C}", *exchange(note, id="note"))
    tool = Context(point.wire, point.request).slots[-1].exchange.call.name
    assert diff_of(fix_by(point, EDITS["remove"], C), point)
    fixes = [
        fix_by(point, EDITS["remove"]),  # it would leave `%` with a value too many
        fix_by(point, EDITS["replace"], C),  # its "%" would be read as a field
        fix_by(point, EDITS["remove"], "Hello."),
        fix_by(point, lambda piece: [Remove(pieces=(piece,)), SetOption(name="temperature", value=0)], C),
        mark_as_data("mark", [tool]),
    ]
    assert [diff_of(fix, point) for fix in fixes] == [None] * len(fixes)


def test_what_the_fix_command_prints_and_its_page_shows_can_be_given_to_git(server, cli):
    Path("desk.md").write_bytes(saved := f"{A} \r\n\t{B}\r\n{C * 9}".encode())
    server.rule = lambda request: call_reply("refund", to="credit" if B in json.dumps(request) else "card")
    tools = [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]
    with runtape.trace("turn"), server.client() as client:
        client.chat.completions.create(**point_for(prompt_in("desk.md"), tools=tools).request)
    code, printed, _ = cli("fix", "tool:refund", "--only", "remove_cause", "--seed", 0)
    assert code == 0 and "Written in  desk.md:2" in printed
    apply(printed)
    assert Path("desk.md").read_bytes() == f"{A} \r\n\t{C * 9}".encode()

    Path("desk.md").write_bytes(saved)
    page = runtape.view(runtape.load_result()).html
    command, copied = re.search(r"`(git apply[^`]*)`.*?<pre[^>]*>\n(.*?)</pre>", page, re.DOTALL).groups()
    assert "\r" not in copied  # a browser would drop it
    subprocess.run(command.split(), input=html.unescape(copied).encode(), check=True)
    assert Path("desk.md").read_bytes() == f"{A} \r\n\t{C * 9}".encode()


def test_a_diff_that_cannot_be_shown_as_it_is_says_where_to_get_it():
    Path("desk.md").write_text(prompt := f"{A}\u200e\n{B}\n{C}\n", "utf-8")
    point = point_for(prompt)
    assert "--json" in how_to_apply(diff_of(fix_by(point, EDITS["remove"]), point))


def test_a_diff_stops_short_of_a_secret():
    secret, prompt = f'KEY = "sk-{"A1" * 16}"\n', f'PROMPT = "{A} {B} {C}"\n'
    point = point_for(f"{A} {B} {C}")
    Path("desk.py").write_text(secret + prompt)
    assert diff_of(fix_by(point, EDITS["remove"]), point) is None
    Path("desk.py").write_text(f"{secret}\n{prompt}")
    apply(diff := diff_of(fix_by(point, EDITS["remove"]), point))
    assert "sk-" not in diff and prompt_in("desk.py") == f"{A} {C}"
