"""Chat templates: transformers' environment, and the limits on a stranger's code."""

import datetime

import pytest

from rushlight.core.errors import InputError, ModelError
from rushlight.llm import sandbox
from rushlight.llm.templates import ChatTemplate

CHAT = [{"role": "user", "content": "é<"}, {"role": "assistant", "content": "b", "tool_calls": None}]


def render(source):
    return ChatTemplate(source).render(CHAT, {})


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("  {% for m in messages %}\n{{ m.role }}\n  {% break %}\n{% endfor %}\n", "user\n"),
        ("{{ messages[0] | tojson }}", '{"role": "user", "content": "é<"}'),
        ("{{ [1] | tojson(indent=1) }}{{ 'tool_calls' in messages[1] }}", "[\n 1\n]False"),
        ("{% generation %}{{ messages[1].content ~ 1 }}{% endgeneration %}", "b1"),
        ("{% for a, b in [(1, 2), (3, 4)] %}{{ loop.length }}{{ loop.last }}{% endfor %}", "2False2True"),
        ("{% for x in [[1, [2]]] recursive %}{{ x if x is number else loop(x) }}{% endfor %}", "12"),
        ("{{ messages | map(attribute='role') | map('upper') | join(', ') }}", "USER, ASSISTANT"),
        (
            "{{ '{}:{:>3}'.format(20250101, 'a') + '%d' % 10**9 + '-'.join('ab') }}",
            "20250101:  a1000000000a-b",
        ),
        ("{% set n = namespace(a=2) %}{% set n.a = n.a * 3 %}{{ 'x' * n.a }}", "xxxxxx"),
    ],
)
def test_the_environment(source, text):
    assert render(source) == text


def test_the_date():
    assert abs(int(render("{{ strftime_now('%Y') }}")) - datetime.date.today().year) <= 1


def test_a_template_can_refuse_a_conversation():
    with pytest.raises(InputError, match="refuses this conversation: no system role"):
        render("{{ raise_exception('no system role') }}")


@pytest.mark.parametrize(
    "messages", ["hello", [], ["hello"], [{"content": "a"}], [{"role": "a", "content": print}]]
)
def test_bad_conversations(messages):
    with pytest.raises(InputError, match=r"conversation must|message must|takes strings"):
        ChatTemplate("").render(messages, {})


def repeated(start, step):
    first = f"{{% set n = namespace(a={start}) %}}"
    return first + f"{{% for i in range(99) %}}{{% set n.a = {step} %}}{{% endfor %}}"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% if %}", "not valid Jinja"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ namespace(__html__=1) }}", "cannot hold"),
        ("{% include 'other' %}", "no loader"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "RecursionError"),
        ("{{ 'a' * 10**10 }}", "too large"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
        ("{{ 'a' | center(10**10) }}", "too large"),
        ("{{ 'a'.ljust(10**10) }}", "too large"),
        ("{{ 1 | round(-10**8) }}", "too large"),
        ("{{ ('a' * 10**6).strip('b' * 10**6 + 'a') }}", "too large"),
        ("{{ strftime_now('%999Y' * 10**6) }}", "too large"),
        ("{{ 'a'.encode('punycode') }}", "unsafe"),
        ("{{ '%9999999999d' % 1 }}", "too large"),
        ("{{ '{:{}}'.format(1, 10**10) }}", "too large"),
        ("{% set a = 'a' * 10**5 %}{{ a.replace('a', a) }}", "too large"),
        ("{% set a = 'a' * 10**5 %}{{ a.join(a) }}", "too large"),
        ("{% set a = 'a' * 10**6 %}{% for i in range(99) %}{{ a }}{% endfor %}", "too large"),
        (repeated("'a'", "n.a ~ n.a"), "too large"),
        (repeated("'a'", "n.a + n.a"), "too large"),
        (repeated("'a' * 10**4", "[n.a, n.a]"), "too large"),
        (repeated("3", "n.a * n.a"), "too large"),
    ],
)
def test_a_template_cannot_leave_the_sandbox_or_fill_the_memory(source, cause):
    with pytest.raises(ModelError, match=cause):
        render(source)


@pytest.mark.parametrize(
    "source",
    [
        "{% set r = range(99999) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{{ f(n - 1) and f(n - 1) if n else 1 }}{% endmacro %}{{ f(50) }}",
    ],
)
def test_a_template_cannot_run_for_ever(source, monkeypatch):
    monkeypatch.setattr(sandbox, "MOST_SECONDS", 0.02)
    with pytest.raises(ModelError, match="ran for more than"):
        render(source)
