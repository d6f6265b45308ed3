"""Where the runs of a task are kept: at the same paths each time, apart from the user's own runs."""

import re
import shutil
from pathlib import Path

from runtape_sdk.store.folder import blob_folder, make_private_folder, store_root


class Tapes:
    def __init__(self, suite: str, task: str) -> None:
        self._root = store_root()
        self.folder = self._root / "suites" / re.sub(r"\W+", "-", suite.removesuffix(".py")) / task

    def clear(self) -> None:
        for old in self.folder.glob("*.jsonl"):
            old.unlink(missing_ok=True)
            shutil.rmtree(blob_folder(old), ignore_errors=True)

    def keep(self, written: Path, label: str) -> Path:
        make_private_folder(self._root / "suites")
        make_private_folder(self.folder)
        kept = self.folder / f"{label}.jsonl"
        if blob_folder(written).exists():
            shutil.move(blob_folder(written), blob_folder(kept))
        return Path(shutil.move(written, kept))

    def shown(self, kept: Path) -> str:
        return kept.relative_to(self._root).as_posix()
