"""The questions of the Berkeley Function Calling Leaderboard, and how a reply to one is scored.

The data is by the Gorilla project at UC Berkeley (Apache-2.0), and is read from its wheel.
"""

import json
import random
import re
import sys
from dataclasses import dataclass
from math import sqrt
from zipfile import ZipFile

from tests.servers.installs import cached, execute

RELEASE = "bfcl-eval==2026.3.23"
CATEGORIES = ("simple_python", "multiple", "parallel", "irrelevance")
TUNING_CASES = 40  # Of each category. Only these may be looked at when a wording is chosen.
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
Z = 1.96  # For 95%.


@dataclass(frozen=True)
class Case:
    """`expected` has `{tool: {parameter: [allowed values]}}` for each call. "" allows none."""

    name: str
    category: str
    question: str
    tools: list
    expected: list


def download():
    def fetch(folder):
        execute(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder, RELEASE)

    return next(cached("berkeley", RELEASE, fetch).glob("*.whl"))


def read_cases(wheel):
    """The cases of each category. Dots in names become underscores, as on the leaderboard."""
    with ZipFile(wheel) as archive:

        def rows(path):
            return map(json.loads, archive.read(f"bfcl_eval/data/{path}.json").splitlines())

        for category in CATEGORIES:
            answers = (
                () if category == "irrelevance" else rows(f"possible_answer/BFCL_v4_{category}")
            )
            expected = {answer["id"]: answer["ground_truth"] for answer in answers}
            yield [_case(row, category, expected) for row in rows(f"BFCL_v4_{category}")]


def _case(row, category, expected):
    ((message,),) = row["question"]
    tools = [
        {**tool, "name": tool["name"].replace(".", "_"), "parameters": _schema(tool["parameters"])}
        for tool in row["function"]
    ]
    calls = [
        {name.replace(".", "_"): arguments for name, arguments in call.items()}
        for call in expected.get(row["id"], ())
    ]
    return Case(row["id"], category, message["content"], tools, calls)


def _schema(written):
    """JSON Schema, from the data's Python names for types."""
    schema = {**written, "type": JSON_TYPES.get(written["type"], written["type"])}
    if schema["type"] == "any":
        del schema["type"]
    if "items" in schema:
        schema["items"] = _schema(schema["items"])
    if "properties" in schema:
        schema["properties"] = {name: _schema(part) for name, part in schema["properties"].items()}
    return schema


def split(categories):
    """The tuning part and the held-out part. Categories take turns, so any prefix is a sample.

    Categories share some questions, and one that is in the tuning part is never held out.
    """
    shuffled = [random.Random(0).sample(cases, len(cases)) for cases in categories]
    tuning = _interleaved(cases[:TUNING_CASES] for cases in shuffled)
    seen = {case.question for case in tuning}
    return tuning, _interleaved([c for c in cases if c.question not in seen] for cases in shuffled)


def _interleaved(lists):
    return [case for cases in zip(*lists, strict=False) for case in cases]


def is_right(case, calls):
    """Whether `calls`, as names and arguments, are the expected ones in any order."""
    return _pair_up(case.expected, calls)


def _pair_up(expected, calls):
    if not expected or len(expected) != len(calls):
        return len(expected) == len(calls)
    (first, *rest) = expected
    return any(
        name in first
        and _fits(arguments, first[name])
        and _pair_up(rest, calls[:index] + calls[index + 1 :])
        for index, (name, arguments) in enumerate(calls)
    )


def _fits(value, allowed):
    if isinstance(allowed, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= allowed.keys()
            and all(
                any(_fits(value[key], one) for one in options) if key in value else "" in options
                for key, options in allowed.items()
            )
        )
    if isinstance(allowed, list):
        is_as_long = isinstance(value, list) and len(value) == len(allowed)
        return is_as_long and all(map(_fits, value, allowed))
    if isinstance(allowed, str):
        return isinstance(value, str) and _plain(value) == _plain(allowed)
    return value == allowed and isinstance(value, bool) == isinstance(allowed, bool)


def _plain(text):
    """The leaderboard forgives case, spaces and some punctuation."""
    return re.sub(r"[ ,./_*^-]", "", text).lower().replace("'", '"')


def share(marks):
    """The share of true marks, and the ends of Wilson's 95% interval."""
    count, mean = len(marks), sum(marks) / len(marks)
    centre = count * mean + Z**2 / 2
    spread = Z * sqrt(count * mean * (1 - mean) + Z**2 / 4)
    return mean, (centre - spread) / (count + Z**2), (centre + spread) / (count + Z**2)


def difference(marks, others):
    """The difference of two shares of the same cases, and Agresti and Min's 95% interval."""
    pairs = list(zip(marks, others, strict=True))
    won, lost, count = pairs.count((True, False)), pairs.count((False, True)), len(pairs) + 2
    centre = (won - lost) / count
    spread = Z * sqrt(won + lost + 1 - (won - lost) * centre) / count
    return (won - lost) / len(pairs), max(centre - spread, -1), min(centre + spread, 1)
