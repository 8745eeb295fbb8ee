"""Entries of version 1, in the terms of version 2. Nothing stored is rewritten.

Version 1 kept each step's progress as fields under its path. They become the results of the
effects that gave them. Its conversations and finished steps are read as they are.
"""

import json
from typing import Any

from thena.durable.format import Progress
from thena.prefixes import down_to


def upgrade(progress: Progress) -> None:
    """Add to the fold of version 1 entries what the same run would have saved as version 2."""
    root, results = progress.root, progress.results
    results.pop(root, None)  # Version 1 called the run itself finished at a pause too.
    for path in (*progress.values, *progress.lists, *results):
        progress.begun |= dict.fromkeys(down_to(path), True)
    for path in progress.begun:  # A tool counts as begun only once its function has started.
        progress.begun[path] = not path.rpartition("/")[2].removeprefix("tool").isdigit()
    progress.call_ids = progress.edited(root, "call_ids")[1]
    decisions = progress.values.get(root, {}).get("decisions", {})
    asked = {}
    for path, fields in progress.values.items():
        progress.begun[path] |= fields.get("started", False)
        for name in fields.keys() & {"state", "item"}:
            progress.texts[f"{path}#{name}"] = json.dumps(fields[name])
        if fields.get("final"):
            results[path] = {"result": fields["result"]}
        elif path not in results:
            results |= {f"{path}/{name}": value for name, value in recalls_of(fields).items()}
            if fields.get("needs_approval"):
                asked[fields["call"]["id"]] = f"{path}/decision"
    results |= {asked[call]: decision for call, decision in decisions.items() if call in asked}
    pending = progress.edited(root, "pending")[1]
    progress.pending = {asked[call["id"]]: call for call in pending if call["id"] in asked}


def recalls_of(fields: dict[str, Any]) -> dict[str, Any]:
    """By name, the results that a node's fields stand for."""
    return _of_flow(fields) | _of_turn(fields) | _of_call(fields)


def _of_flow(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a branch, an `each` or a loop."""
    if "route" in fields:
        return {"route": fields["route"]}
    if "items" in fields:
        places = [[int(n), [0, *place]] for n, place in (fields.get("places") or {}).items()]
        return {"items": [fields["items"], {"dict": places}]}
    current, fails = fields.get("iteration", 1), fields.get("fails", 0)
    is_counted = fields.get("counted") == current
    earlier = max(fails - is_counted, 0)
    results: dict[str, Any] = {f"verdict{n}": [None, earlier] for n in range(1, current)}
    if is_counted:
        results[f"on_fail{current}"] = None
    if fields.get("stopped_by"):
        results[f"verdict{current}"] = [fields["stopped_by"], fails]
    return results


def _of_turn(fields: dict[str, Any]) -> dict[str, Any]:
    repairs = fields.get("repairs", [])
    results: dict[str, Any] = {
        f"reply{n}": [{"message": reply}, "stop", None, repair["content"]]
        for n, (reply, repair) in enumerate(zip(repairs[::2], repairs[1::2], strict=True), 1)
    }
    attempt = len(results) + 1
    if reply := fields.get("reply"):
        results[f"reply{attempt}"] = [{"message": reply}, fields.get("finish", "stop"), None, None]
    elif fields.get("prompt") is not None:
        results[f"before_prompt{attempt}"] = fields["prompt"]
    return results


def _of_call(fields: dict[str, Any]) -> dict[str, Any]:
    call, results = fields.get("call"), dict[str, Any]()
    if call:
        results["before_tool"] = {"call": call}
    if fields.get("needs_approval") is not None:
        results["approval"] = [None, fields["needs_approval"]]
    if fields.get("result"):
        results["outcome"] = [call and {"call": call}, {"result": fields["result"]}]
    return results
