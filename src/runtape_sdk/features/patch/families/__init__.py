"""Patch families. Each is a function of a Case that gives edits or proposals, and runs nothing itself.

`delete` drops a call, and `reorder` moves one. `argument` tries another value from the run or the schema, and `list`
drops, adds or changes an item. `swap_tool` calls another tool with the arguments that fit it, and `insert` builds a new
call from values in the run. `lookup` has a read ask about something else, and `good_run` takes a step from a passing
run.
"""

from collections.abc import Callable, Iterable

from runtape_sdk.features.patch.case import Case
from runtape_sdk.features.patch.edits import Edit, Proposal
from runtape_sdk.features.patch.families.arguments import change_argument, edit_list, repair_lookup
from runtape_sdk.features.patch.families.calls import delete_call, insert_call, reorder, swap_tool, take_from_reference

Family = Callable[[Case], Iterable[Edit | Proposal]]

FAMILIES: dict[str, Family] = {
    "delete": delete_call,
    "argument": change_argument,
    "list": edit_list,
    "swap_tool": swap_tool,
    "insert": insert_call,
    "reorder": reorder,
    "lookup": repair_lookup,
    "good_run": take_from_reference,
}
