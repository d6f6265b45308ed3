"""The tools that both domains have."""

import ast
import operator
from collections.abc import Callable
from functools import lru_cache

from .database import Database, Refusal

TRANSFER = "transfer_to_human_agents"
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_MAX_POWER_BITS = 100_000


def think(db: Database, thought: str) -> str:
    return ""


def transfer_to_human_agents(db: Database, summary: str) -> str:
    return "Transfer successful"


def get_user_details(db: Database, user_id: str) -> str:
    return db.show("users", user_id, "user not found")


def calculate(db: Database, expression: str) -> str:
    if not set(expression) <= set("0123456789+-*/(). "):
        raise Refusal("invalid characters in expression")
    return _worked_out(expression)


@lru_cache(maxsize=4096)
def _worked_out(expression: str) -> str:
    return str(round(float(_value(ast.parse(expression.lstrip(), "<string>", "eval").body)), 2))


def _value(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_value(operand))
        case ast.BinOp(left, op, right):
            one, other = _value(left), _value(right)
            # Python would work at such a power for hours, and then fail to convert it.
            if isinstance(op, ast.Pow) and isinstance(one, int) and (one.bit_length() - 1) * other > _MAX_POWER_BITS:
                raise OverflowError("int too large to convert to float")
            return _OPERATORS[type(op)](one, other)
    raise TypeError("the expression is not a number")


READS = (think, transfer_to_human_agents, get_user_details, calculate)
