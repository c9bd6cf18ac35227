"""Chat templates, in the Jinja environment that transformers gives them."""

from __future__ import annotations

import datetime
import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from jinja2 import ext, nodes
from jinja2.parser import Parser

from rushlight.core.errors import InputError, ModelError
from rushlight.llm.sandbox import BoundedEnvironment

_LONGEST_DATE_FORMAT = 1000


class ChatTemplate:
    """A compiled template, which writes a conversation as one text."""

    def __init__(self, source: str) -> None:
        self._environment = BoundedEnvironment(
            filters={"tojson": _to_json},
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_Generation, ext.loopcontrols],
        )
        self._environment.globals.update(raise_exception=_refuse, strftime_now=_format_now)
        try:
            self._template = self._environment.compile_bounded(source)
        except Exception as error:
            raise ModelError(f"the model's chat template is not valid Jinja: {error}") from error

    def render(self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> str:
        plain = _plain({**variables, "messages": _checked(messages)})
        try:
            return self._environment.render_bounded(self._template, plain)
        except InputError:
            raise
        except Exception as error:  # A template can make Python raise anything.
            raise ModelError(f"the model's chat template failed: {type(error).__name__}: {error}") from error


class _Generation(ext.Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _checked(messages: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return the messages without their keys of None, which templates would print."""
    if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
        raise InputError(f"a conversation must be a list of at least one message, got {messages!r:.80}")
    for message in messages:
        if not isinstance(message, Mapping) or "role" not in message or len(message) < 2:
            raise InputError(f"a message must be a dict with a 'role' and a 'content', got {message!r:.80}")
    return [{key: value for key, value in message.items() if value is not None} for message in messages]


def _plain(value: Any) -> Any:
    """Copy a value as JSON's types, since the sandbox would let a template call other objects' methods."""
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, str | int | float):
        return json.loads(json.dumps(value))
    raise InputError(f"a chat template takes strings, numbers, lists and dicts, got {type(value).__name__}")


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Write JSON without the escapes for HTML that Jinja's own filter adds."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _refuse(message: str) -> NoReturn:
    raise InputError(f"the model's chat template refuses this conversation: {message}")


def _format_now(format: str) -> str:
    if len(format) > _LONGEST_DATE_FORMAT:
        raise ValueError(f"a date's format of {len(format):,} characters is too large")
    return datetime.datetime.now().strftime(format)
