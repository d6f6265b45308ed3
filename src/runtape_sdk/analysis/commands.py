"""Reads whether a call writes from the command, query or HTTP method in its arguments.

One tool such as `run_sql` both reads and writes, so its name cannot tell. Only what is known to read counts as a read.
"""

import re

from runtape_sdk.analysis.calls import last_name, leaves, name_words, writes_by_name
from runtape_sdk.core.data import one_line
from runtape_sdk.core.matching import is_command
from runtape_sdk.core.reply import ToolCall

_SQL_INERT = re.compile(r"'(?:[^']|'')*'|--[^\n]*|/\*.*?\*/", re.DOTALL)
_SQL_READ = re.compile(r"(?i)[\s(]*(select|with \w+ as|show (tables|columns|databases)|describe \S+\s*$|explain)\b")
_SQL_WRITE = re.compile(
    r"(?i)\b((insert|replace|merge) into|update \S+( \w+)? set|delete( \w+)? from|(grant|revoke) .+ (to|from)"
    r"|(drop|create|alter)( \w+){0,2} (table|database|schema|index|view|user|role|function|trigger))\b"
    r"|(^|; ?)truncate \S|^select .+ into \S"
)
_SQL_CALL = re.compile(r"""(\w+)["`]? ?\(""")
_SQL_PURE = re.compile(
    r"(?i)count|sum|avg|min|max|abs|round|length|lower|upper|trim|substr(ing)?|concat|coalesce|nullif|ifnull|cast|now"
    r"|date\w*|strftime|extract|rank|row_number|over|in|exists|any|all|as|and|or|not|on|using|from|where|select|distinct"
    r"|join|by|having|when|then|else|union|filter|between|like"
)
_SHELL_JOINS = re.compile(r"&&|\|\||[;|&\n]")
_SHELL_DISCARDS = re.compile(r"\d?>\s*(/dev/null|&\d)")
_SHELL_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*\"""")
_SHELL_READ = re.compile(
    r"(ls|cat|head|tail|grep|rg|wc|pwd|cd|stat|file|du|df|ps|which|whoami|echo|diff|tree|jq|cut"
    r"|find(?!.* -(exec|ok|fprint|fls))|git (status|log|diff|show|blame)|kubectl (get|describe|logs)"
    r"|docker (ps|logs|images|inspect)|systemctl status)( |$)"
)
_SHELL_WRITE = re.compile(
    r"(sudo |xargs )*(\S*/)?(rm|rmdir|mv|cp|dd|tee|touch|mkdir|chmod|chown|kill|pkill|shred|unlink|truncate|sed -i"
    r"|find .*-delete|git (push|reset|clean|commit|rm|rebase|merge)|kubectl (delete|apply|scale|patch|drain)"
    r"|docker (rm|rmi|stop|kill))( |$)|.*>"
)
_METHODS = {"GET": False, "HEAD": False, "POST": True, "PUT": True, "PATCH": True, "DELETE": True}


def call_writes(call: ToolCall, mutates: bool | None = None) -> bool | None:
    """Whether a call changes things. None when nothing tells. `mutates` is what its tool was declared as."""
    named = writes_by_name(call.name)
    if mutates is False or (named and mutates):
        return mutates
    found = [command_writes(last_name(path), value) for path, value in leaves(call.arguments) if _acts(path, value)]
    if named is False and not mutates:
        # The query of a search may read like a shell command, but a tool such as `query_db` runs the SQL that it gets.
        return any(_sql_writes(value) for path, value in leaves(call.arguments) if _acts(path, value))
    if named or True in found:
        return True
    return False if found and None not in found else mutates


def command_writes(name: str, value: object) -> bool | None:
    """Whether an argument's value is a command that changes things. None if it is no command that is known here."""
    if not isinstance(value, str):
        return None
    if name_words(name)[-1:] == ("method",):
        return _METHODS.get(value.upper())
    if not is_command(name, value):
        return None
    return _shell_writes(value) if (found := _sql_writes(value)) is None else found


def _acts(path: tuple[str | int, ...], value: object) -> bool:
    name = last_name(path)
    return isinstance(value, str) and (is_command(name, value) or command_writes(name, value) is not None)


def _sql_writes(text: str) -> bool | None:
    code = one_line(_SQL_INERT.sub(" ", text))
    if _SQL_WRITE.search(code):
        return True
    statements = [statement for statement in code.split(";") if statement.strip()]
    # A function of the database's own may do anything.
    is_pure = all(map(_SQL_PURE.fullmatch, _SQL_CALL.findall(code)))
    return False if statements and is_pure and all(map(_SQL_READ.match, statements)) else None


def _shell_writes(text: str) -> bool | None:
    code = _SHELL_DISCARDS.sub("", _SHELL_QUOTED.sub("_", text))
    commands = [one_line(command) for command in _SHELL_JOINS.split(code) if command.strip()]
    if any(map(_SHELL_WRITE.match, commands)):
        return True
    is_nested = re.search(r"[$<]\(|`", code)
    return False if commands and not is_nested and all(map(_SHELL_READ.match, commands)) else None
