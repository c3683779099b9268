"""Parse and format the call notation of an agent and its settings: `winn(slow_rate=0, name='frozen')`."""

import ast
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from wcst_env.common.errors import InputError
from wcst_env.common.fields import convert_to_builtin

_CONSTANTS = {"true": True, "false": False, "inf": math.inf, "nan": math.nan}


def parse_call(text: str) -> tuple[str, dict[str, Any]]:
    """Return the target and the settings of `text`. The target may be a path that contains parentheses."""
    text = text.strip()
    if re.fullmatch(r"[^(]+|.*\.py(:[\w.]+)?", text):
        return text, {}
    for parenthesis in re.finditer(r"(?<=\w)\s*\(", text):
        with suppress(SyntaxError, ValueError):
            call = ast.parse(f"f{text[parenthesis.start() :]}", mode="eval").body
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
                settings = {str(keyword.arg): _evaluate_literal(keyword.value) for keyword in call.keywords}
                if len(settings) == len(call.keywords):
                    return text[: parenthesis.start()], settings
    raise InputError(
        f"Cannot read the agent {text!r}. Write NAME or NAME(setting=1, other='text'), with "
        "each setting once, and with quotes around a string such as a path or FILE.py:NAME."
    )


def parse_values(text: str) -> list[Any]:
    """Parse comma-separated values, such as `0.1,sgd,[0,1]`. An entry that is no literal stays a string."""
    entries = re.findall(
        r"""(?:\[(?:\[[^]]*\]|[^]])*\]|\((?:\([^)]*\)|[^)])*\)|'[^']*'|"[^"]*"|[^,])+""", text
    )
    return [_parse_value(entry.strip()) for entry in entries if entry.strip()]


def _parse_value(text: str) -> Any:
    try:
        return _evaluate_literal(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError):
        return text


def _evaluate_literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):  # a bare word, for shells in which quotes are awkward
        return _CONSTANTS.get(node.id, node.id)
    return ast.literal_eval(node)


def format_call(target: str, settings: Mapping[str, Any]) -> str:
    """Return `target` and its `settings` in the notation that `parse_call` reads."""
    arguments = ", ".join(f"{key}={convert_to_literal(value)!r}" for key, value in settings.items())
    return f"{target}({arguments})" if arguments else target


def convert_to_literal(value: Any) -> Any:
    """Return `value` as MODULE:NAME if it is a class or function, and otherwise as built-in types."""
    if isinstance(value, partial) and not value.args:
        return format_call(str(convert_to_literal(value.func)), value.keywords)
    if callable(value) and hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    return convert_to_builtin(value)


def collect_strings(value: Any) -> list[str]:
    """Return every string in `value`, searching lists, tuples and dict values recursively."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in collect_strings(item)]
    return [value] if isinstance(value, str) else []
