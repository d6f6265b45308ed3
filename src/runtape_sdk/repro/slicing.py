"""The part of a module that one of its functions needs.

A grader often shares a file with the agent. A script that carried the whole file would need the agent's packages
and keys, and could run the agent.
"""

import ast
import re
import symtable
from collections.abc import Iterator
from dataclasses import dataclass

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_REFLECTION = {"globals", "eval", "exec"}
_SETS_UP = re.compile(r"seed|set|register|load|config")


@dataclass
class _Statement:
    node: ast.stmt
    binds: set[str]
    uses: set[str]


def needed_source(source: str, name: str) -> str:
    """The top-level statements that define or change what `name` uses. All of it, where that cannot be told."""
    statements = [_read(node) for node in ast.parse(source).body if not _is_main_guard(node)]
    if not any(name in statement.binds for statement in statements):
        return source
    imported = {n for s in statements if isinstance(s.node, ast.Import | ast.ImportFrom) for n in s.binds}
    functions = {s.node.name: s for s in statements if isinstance(s.node, _DEFINITIONS)}
    for statement in statements:
        statement.binds |= _changes(statement, functions, imported)

    needed, kept = {name, "*"}, list[_Statement]()
    while more := [s for s in statements if s.binds & needed and s not in kept]:
        kept += more
        needed = needed.union(*(statement.uses for statement in more))
    if needed & _REFLECTION:
        return source

    lines, parts, end = source.split("\n"), list[int](), 0
    for statement in statements:
        node = statement.node
        start = min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) - 1
        while start > end and lines[start - 1].strip()[:1] in ("", "#"):
            start -= 1
        end = node.end_lineno or node.lineno
        if statement in kept:
            parts += range(start, end)
    return "\n".join(lines[number] for number in sorted(set(parts))).lstrip("\n") + "\n"


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == "__name__ == '__main__'"


def _read(node: ast.stmt) -> _Statement:
    if isinstance(node, ast.ImportFrom) and (node.module == "__future__" or node.names[0].name == "*"):
        return _Statement(node, {"*"}, set())
    top = symtable.symtable(ast.unparse(node), "<grader>", "exec")
    binds = {symbol.get_name() for symbol in top.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    return _Statement(node, binds, set(_globals(top)))


def _globals(table: symtable.SymbolTable) -> Iterator[str]:
    # A class body falls back on the module for a name that it also assigns.
    anywhere = table.get_type() != "function"
    for symbol in table.get_symbols():
        if symbol.is_declared_global() or (symbol.is_referenced() and (anywhere or symbol.is_global())):
            yield symbol.get_name()
    for child in table.get_children():
        yield from _globals(child)


def _changes(statement: _Statement, functions: dict[str, _Statement], imported: set[str]) -> set[str]:
    """Names whose values a statement changes without binding them, as `RULES.append(rule)` and `@register` do."""
    node = statement.node
    if isinstance(node, _DEFINITIONS):
        called = {_root(decorator) for decorator in node.decorator_list}
        changed = called - imported - functions.keys()
    else:
        changed = _changed_within(node, imported, setting_up=not statement.uses & functions.keys())
        called = {_root(part.value) for part in ast.walk(node) if isinstance(part, ast.Expr)}
    for function in (functions[name] for name in called & functions.keys()):
        declared = {name for part in ast.walk(function.node) if isinstance(part, ast.Global) for name in part.names}
        changed |= (_changed_within(function.node, imported, setting_up=False) | declared) & function.uses
    return changed


def _changed_within(node: ast.stmt, imported: set[str], *, setting_up: bool) -> set[str]:
    changed = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute | ast.Subscript) and not isinstance(part.ctx, ast.Load):
            changed.add(_root(part))
        elif isinstance(part, ast.Expr) and isinstance(part.value, ast.Call):
            method = part.value.func
            # `random.seed(0)` bears on a grader that uses random. `sys.exit(main())` is the program itself.
            if isinstance(method, ast.Attribute) and (
                _root(method) not in imported or (setting_up and _SETS_UP.match(method.attr))
            ):
                changed.add(_root(method))
    return changed


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
