"""Where a link leads: to another page of the server, or to another part of one file."""

from collections.abc import Collection
from urllib.parse import quote


def _quoted(text: str) -> str:
    return quote(text, safe="", errors="backslashreplace")


class Links:
    """Those of the server. None stands for something that cannot be reached, and is shown without a link."""

    served = True

    def run(self, run_id: str, span_id: str | None = None) -> str | None:
        return f"/runs/{_quoted(run_id)}" + (f"#{self.anchor(run_id, span_id)}" if span_id else "")

    def result(self, result_id: str) -> str | None:
        return f"/results/{result_id}"

    def tape(self, path: str | None) -> str | None:
        return f"/tapes/{_quoted(path)}" if path else None

    def anchor(self, run_id: str, span_id: str | None = None) -> str:
        return f"step-{_quoted(span_id)}" if span_id else f"run-{_quoted(run_id)}"


class FileLinks(Links):
    served = False

    def __init__(self, run_ids: Collection[str], result_ids: Collection[str]) -> None:
        self._run_ids, self._result_ids = run_ids, result_ids

    def run(self, run_id: str, span_id: str | None = None) -> str | None:
        return f"#{self.anchor(run_id, span_id)}" if run_id in self._run_ids else None

    def result(self, result_id: str) -> str | None:
        return f"#result-{result_id}" if result_id in self._result_ids else None

    def tape(self, path: str | None) -> str | None:
        return None

    def anchor(self, run_id: str, span_id: str | None = None) -> str:
        """A resumed run shares span ids with its origin."""
        return super().anchor(run_id) + (f"-{super().anchor(run_id, span_id)}" if span_id else "")
