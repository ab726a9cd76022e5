"""Compiles a script so that the simulator can stop it, which needs no tracing and no signals."""

import ast
import io
import re
import threading
import tokenize
import warnings
from contextlib import suppress
from types import CodeType
from typing import Any

from firmware_sim.maixpy.results import Finding, RunLog
from firmware_sim.maixpy.session import ITEM_TIME, PULSE
from firmware_sim.maixpy.values import explained

ENDLESS_PASS = "__endless_pass__"
BYTES = "__bytes_literal__"
_NEWER_SYNTAX = {ast.JoinedStr: "f-strings", ast.NamedExpr: "the := operator", ast.Match: "match statements"}
# Each stand-in runs in a thread, and CPython 3.11 fails with a SystemError when two threads build trees at once.
_PARSING = threading.Lock()


def compile_script(source: str | bytes, name: str, record: RunLog) -> CodeType:
    """Every loop pass and every `except` clause starts with a call to the simulator. Line numbers stay as they are."""
    # CPython warns of `x is 1` and of unknown escapes, which MicroPython takes without a word.
    with _PARSING, warnings.catch_warnings(action="ignore"):
        tree = _parse(source if isinstance(source, str) else source.decode("utf-8-sig", "replace"), name)
        return compile(_instrumented(tree, name, record), name, "exec", dont_inherit=True)


def _instrumented(tree: ast.Module, name: str, record: RunLog) -> ast.Module:
    nodes = list(ast.walk(tree))
    for node in nodes:
        if feature := _NEWER_SYNTAX.get(type(node)):
            message = f"The firmware's MicroPython is too old for {feature}: expect a SyntaxError on a board."
            record.add(Finding("syntax", name, getattr(node, "lineno", 0), message))
        if isinstance(node, ast.For | ast.While | ast.ExceptHandler):
            function, arguments = (
                (ENDLESS_PASS, [node.lineno]) if _is_endless(node) else (PULSE, [ITEM_TIME] * isinstance(node, ast.For))
            )
            call = ast.Call(ast.Name(function, ast.Load()), [ast.Constant(value) for value in arguments], [])
            statement = ast.Expr(call, lineno=node.lineno, end_lineno=node.lineno, col_offset=0, end_col_offset=0)
            node.body.insert(0, statement)
    if any(isinstance(node, ast.Constant) and isinstance(node.value, bytes) for node in nodes):
        _BytesLiterals().visit(tree)
    return ast.fix_missing_locations(tree)


def _parse(text: str, name: str) -> ast.Module:
    if "\0" in text:
        error = SyntaxError("invalid syntax", (name, 1, 1, ""))
        raise explained(error, "The file holds zero bytes, as UTF-16 does. The board reads UTF-8: save it as that.")
    try:
        return ast.parse(text, name)
    except TabError:
        # MicroPython lets tabs and spaces mix, with a tab stop every eight columns.
        mended = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(8), text)
        if mended == text:
            raise
    except SyntaxError:
        mended = _escape_bytes(text)
        if mended == text:
            raise
    return _parse(mended, name)


def _escape_bytes(text: str) -> str:
    """MicroPython takes any text in a bytes literal, as UTF-8."""
    lines = io.StringIO(text).readlines()
    literals = []
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(iter(lines).__next__):
            if token.type == tokenize.STRING and re.match("[bB]['\"]", token.string) and not token.string.isascii():
                literals.append(token)
    for token in reversed(literals):
        start = sum(map(len, lines[: token.start[0] - 1])) + token.start[1]
        escaped = token.string.encode().decode("ascii", "backslashreplace")
        text = text[:start] + escaped + text[start + len(token.string) :]
    return text


class _BytesLiterals(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if not isinstance(node.value, bytes):
            return node
        return ast.copy_location(ast.Call(ast.Name(BYTES, ast.Load()), [node], []), node)


def _is_endless(node: Any) -> bool:
    forever = isinstance(node, ast.While) and isinstance(node.test, ast.Constant)
    return forever and not any(isinstance(inner, ast.Break | ast.Return) for inner in ast.walk(node))
