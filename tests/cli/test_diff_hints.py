import sys

import runtape_sdk as runtape


def test_a_diff_gives_whole_commands_to_copy_and_says_how_to_view_it(cli, monkeypatch):
    @runtape.tool(mutates=True)
    def refund(amount):
        return "done"

    with runtape.trace("clerk") as good:
        refund(4)
    with runtape.trace("clerk") as bad:
        refund(40)

    good, bad = runtape.load(good.id), runtape.load(bad.id)
    assert f"--grader MODULE:NAME --from {bad.path}\n" in cli("diff", good.path, bad.path)[1]
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True)
    assert f"runtape-sdk view {runtape.results(bad)[0].id[:12]}" in cli("diff", good.path, bad.path)[1]
