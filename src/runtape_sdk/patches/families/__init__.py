"""Patch families. Each is a function of a Case that gives edits or proposals, and runs nothing itself."""

from collections.abc import Callable, Iterable

from runtape_sdk.patches.case import Case
from runtape_sdk.patches.edits import Edit, Proposal
from runtape_sdk.patches.families.arguments import change_argument, edit_list, repair_lookup
from runtape_sdk.patches.families.new_calls import insert_call, swap_tool
from runtape_sdk.patches.families.sequence import delete_call, reorder
from runtape_sdk.patches.families.splices import take_from_reference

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
