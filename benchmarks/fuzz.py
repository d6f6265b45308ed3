#!/usr/bin/env python3
"""Fuzz one of our parsers with atheris (pip install atheris). Each new kind of failure is saved.

python benchmarks/fuzz.py streams|files|pieces [--seconds 120] [--found DIR]

A failure is printed as a line that starts with the path of its file. Once it is mended,
the file belongs in tests/data/fuzzed/, where the tests run it.
"""

import argparse
import csv
import hashlib
import io
import json
import logging
import random
import sys
import tempfile
import traceback
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import atheris

PROJECT = Path(__file__).parents[1]
sys.path.insert(0, str(PROJECT))
with atheris.instrument_imports(include=["runtape_sdk"]):
    import runtape_sdk.store.importers  # noqa: F401  The package loads it on first use, too late to be instrumented.
    from runtape_sdk.core.reply import Reply, ToolCall, Usage
    from runtape_sdk.wire.formats import all_formats
    from tests.fuzzing.targets import TARGETS

ODD_VALUES = [None, True, -1, 0, 1.5, 2**70, float("inf"), "", "x", "{", "\ud800", [], [None], [[]], [{}], {}, {"a": 1}]
# For each key in the seeds, the fields that were seen beside it. A reader's branches open only to such words.
BESIDE: dict[str, list[tuple[str, str]]] = defaultdict(list)
LONGEST_GRAFT = 2000
PROSE = '# Title\n\nDr. Reed paid 3.50. "Done!" <!-- Hide. -->\n- one\n2. two\n\n'
PROSE += "```\ncode\n```\n| a | b |\n订单已发货。<p>Hi</p>"


def seeds(target: str) -> Iterator[bytes]:
    if target == "streams":
        reply = Reply(text="Hello there.", calls=(ToolCall(name="pay", arguments={"sum": 4}, id="c1"),))
        usage = {"usage": {"input_tokens": 1, "output_tokens": 1, "prompt_tokens": 1, "input_tokens_details": {}}}
        for wire in all_formats():
            response = wire.with_usage(wire.response_for(reply, "m") | usage, Usage(input_tokens=1, output_tokens=1))
            for events in (wire.events(wire.response_for(reply, "m") | usage), wire.events(response)):
                yield "\n".join(map(json.dumps, events)).encode()
        yield from (path.read_bytes() for path in (PROJECT / "tests/data/streams").iterdir())
    elif target == "files":
        data = PROJECT / "tests/data"
        for path in sorted([*data.glob("run-*.jsonl"), *data.glob("imports/**/*.*"), *data.glob("requests/*")]):
            if path.suffix in (".json", ".jsonl", ".csv", ".eval"):
                yield from forms_of(path.read_bytes())
    else:
        nested = {"body": PROSE, "items": [1, None, {"inner": json.dumps({"note": PROSE})}]}
        yield from (text.encode() for text in (PROSE, json.dumps(nested), json.dumps([nested], indent=1)))


def forms_of(sample: bytes) -> Iterator[bytes]:
    """The sample with each JSON value on one line, and an Inspect AI log as an archive too."""
    values, rest = [], sample.decode(errors="replace").strip()
    try:
        while rest:
            value, end = json.JSONDecoder().raw_decode(rest)
            values.append(value)
            rest = rest[end:].lstrip()
    except ValueError:
        yield sample
        return
    yield "\n".join(map(json.dumps, values)).encode()
    if isinstance(log := values[0], dict) and {"eval", "samples"} <= log.keys():
        entries = {f"samples/{number}.json": each for number, each in enumerate(log.pop("samples"))}
        yield zipped({name: json.dumps(each).encode() for name, each in ({"header.json": log} | entries).items()})


def zipped(entries: dict[str, bytes]) -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in entries.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


def learn_fields(value: Any) -> None:
    if isinstance(value, str) and value[:1] in ("{", "["):
        with suppress(ValueError):
            learn_fields(json.loads(value))
    elif isinstance(value, dict):
        fields = [(key, text) for key, item in value.items() if len(text := json.dumps(item)) < LONGEST_GRAFT]
        for key in value:
            BESIDE[key] += fields
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        learn_fields(item)


def changed(value: Any, chance: random.Random) -> Any:
    """The value with one part swapped, dropped, doubled or taken from a seed. JSON in a string has parts too."""
    if isinstance(value, str) and value[:1] in ("{", "[") and chance.random() < 0.9:
        return json.dumps(changed(json.loads(value), chance))
    if not isinstance(value, dict | list) or not value or chance.random() < 0.05:
        return chance.choice(ODD_VALUES)
    keys = list(value) if isinstance(value, dict) else range(len(value))
    (key,) = chance.choices(keys, [len(str(value[key])) ** 0.5 + 1 for key in keys])
    if chance.random() < 0.06:
        del value[key]
    elif isinstance(value, dict) and BESIDE.get(key) and chance.random() < 0.15:
        name, text = chance.choice(BESIDE[key])
        value[name] = json.loads(text)
    elif isinstance(value, list) and chance.random() < 0.04:
        value.append(value[key])
    else:
        value[key] = changed(value[key], chance)
    return value


def changed_lines(data: bytes, chance: random.Random) -> bytes:
    lines = data.split(b"\n")
    at, roll = chance.randrange(len(lines)), chance.random()
    if len(lines) > 1 and roll < 0.1:
        line = lines[at] if roll < 0.03 else lines.pop(at)
        if roll < 0.07:  # doubled or moved, and else dropped
            lines.insert(chance.randrange(len(lines) + 1), line)
    elif lines[at][:1] in (b"{", b"["):
        lines[at] = json.dumps(changed(json.loads(lines[at]), chance)).encode()
    else:
        csv.writer(row := io.StringIO(), lineterminator="").writerow(
            changed(next(csv.reader([lines[at].decode()])), chance)
        )
        lines[at] = row.getvalue().encode()
    return b"\n".join(lines)


def mutate(data: bytes, most: int, seed: int) -> bytes:
    """Changing bytes rarely leaves valid JSON, so most changes are made to a line, its value or an archive's entry."""
    chance = random.Random(seed)
    with suppress(Exception):  # whatever cannot be taken apart has its bytes changed
        if chance.random() < 0.85:
            if not data.startswith(b"PK"):
                return changed_lines(data, chance)[:most]
            archive = zipfile.ZipFile(io.BytesIO(data))
            entries = {name: archive.read(name) for name in archive.namelist()}
            name = chance.choice(list(entries))
            return zipped(entries | {name: changed_lines(entries[name], chance)})[:most]
    return atheris.Mutate(data, most)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--found", type=Path, default=Path("found"), help="where failing inputs are saved")
    args = parser.parse_args()
    args.found.mkdir(exist_ok=True)
    logging.disable(logging.WARNING)
    known = set()

    def attempt(data: bytes) -> None:
        try:
            TARGETS[args.target](data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if str(PROJECT) in frame.filename][-1]
            if (kind := (type(error).__name__, Path(ours.filename).name, ours.lineno)) not in known:
                known.add(kind)
                path = args.found / f"{args.target}-{hashlib.sha256(data).hexdigest()[:8]}"
                path.write_bytes(data)
                print(path, *kind, ascii(str(error))[:160], flush=True)

    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds(args.target)):
            Path(corpus, str(number)).write_bytes(seed)
            learn_fields(seed.decode(errors="replace").splitlines())
        BESIDE.update({key: list(dict.fromkeys(fields)) for key, fields in BESIDE.items()})
        flags = [f"-max_total_time={args.seconds}", "-timeout=30", "-max_len=65536", f"-artifact_prefix={args.found}/"]
        atheris.Setup([sys.argv[0], corpus, *flags], attempt, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
