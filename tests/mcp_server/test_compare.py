"""A coding agent tries its edit of a prompt before it ships. The model is a stand-in."""

import pytest

from tests.compare.desk import NEW, RULE, clerk, logged
from tests.support.chat_server import ChatServer

pytestmark = pytest.mark.slow


def test_a_regression_is_a_finished_job_that_names_the_edit(connect, project):
    logged(project / "runs.jsonl", amounts=[300])
    (project / "new.md").write_text(NEW)
    with ChatServer(clerk) as model:
        agent = connect(base_urls=(model.base_url,))
        answer = agent(
            "compare", runs="runs.jsonl", prompt_file="new.md", base_url=model.base_url, blame=True, wait=600
        )
    assert (answer["state"], answer["job"]["exit_code"]) == ("done", 1)
    assert answer["result"]["blamed"]["causes"][0]["edits"][0]["text"] == RULE
