"""A formula's text as a stream of tokens."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from shardfit.errors import FormulaError, LimitError

MAX_LENGTH = 1_000_000
MAX_NESTING = 32

# Anything outside ASCII counts as a letter, since \w leaves out combining accents.
_LETTER = r"(?:[\w.]|[^\x00-\x7f\s])"
_TOKEN = re.compile(
    rf"""
      (?P<skipped>\#[^\n]*|(?<![\w.])[A-Za-z][\w.]*:::?(?=[A-Za-z]))  # A comment, or `splines::`.
    | (?P<number>(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?(?!{_LETTER}))
    | (?P<name>(?!\.(?!{_LETTER}))(?:[A-Za-z0-9_.]|[^\x00-\x7f\s])+)
    | (?P<quoted>`(?:[^`]|``)*`)
    | (?P<string>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
    | (?P<symbol>%in%|%/%|%%|%[*>]%|&&|\|\||\*\*|//|[<>=!]=|\S)
    """,
    re.VERBOSE | re.DOTALL,
)


_CONDITION = "Put a condition in parentheses, as in `(age > 60)`, and arithmetic inside `I()`."
_REMEDIES = {
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!=", "!", "&", "&&", "%%", "%/%"], _CONDITION),
    **dict.fromkeys(["%>%", "%*%"], "Write out the arithmetic, or compute it as a column first."),
    "$": "Name a column by itself: `{after}`, not `{before}${after}`.",
    "[": "Formulas take no index. Name a column by itself, or write out the values.",
    **dict.fromkeys(["|", "||"], "Only `(1 | g)` can be random. For 'or', write `I(a | b)`."),
    "=": "Compare with `==`, and put `~` after the response.",
    "~": "A formula has one `~`. For cases, nest `ifelse(test, yes, no)`.",
    ",": "Join terms with `+`, and give other arguments to `fit` itself.",
}


class Token(NamedTuple):
    kind: str
    text: str
    start: int


class Tokens:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise LimitError(
                f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}. "
                "Write `.` for all other columns."
            )
        self._text = text
        found = (m for m in _TOKEN.finditer(text) if m.lastgroup != "skipped")
        self._tokens = [Token(str(m.lastgroup), m.group(), m.start()) for m in found]
        self._at = self._depth = 0

    def peek(self, ahead: int) -> Token:
        if 0 <= self._at + ahead < len(self._tokens):
            return self._tokens[self._at + ahead]
        return Token("end", "", len(self._text))

    @property
    def next(self) -> Token:
        return self.peek(0)

    @property
    def after_next(self) -> Token:
        return self.peek(1)

    def take(self) -> Token:
        self._at += 1
        return self.peek(-1)

    def enclosed(self) -> Iterator[str]:
        """The tokens in the bracket that opens next, but not in any bracket within it."""
        depth = 0
        for at in range(self._at, len(self._tokens)):
            text = self._tokens[at].text
            depth += (text in ("(", "[", "{")) - (text in (")", "]", "}"))
            check_nesting(depth)
            if not depth:
                return
            if depth == 1:
                yield text

    def accept(self, *symbols: str) -> str | None:
        return self.take().text if self.next.text in symbols else None

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            raise self.unexpected(f"`{symbol}`")

    def at_call(self) -> bool:
        return self.next.kind == "name" and self.after_next.text == "("

    def unexpected(self, expected: str, remedy: str = "") -> FormulaError:
        token = self.next
        found = f"`{token.text[:40]}`" if token.text else "its end"
        nearby = self._text[max(token.start - 30, 0) : token.start + 30]
        return FormulaError(
            f"Cannot read the formula at character {token.start + 1}, near {nearby!r}: expected "
            f"{expected} but found {found}. " + self._remedy(remedy)
        )

    def _remedy(self, given: str) -> str:
        before, token, after = self.peek(-1), self.next, self.after_next
        if token.text == "$" or (token.text in _REMEDIES and not given):
            return _REMEDIES[token.text].format(before=before.text[:40], after=after.text[:40])
        if token.kind == "end":
            return given or "Close every bracket, and end with a term."
        is_word = token.kind in ("name", "number") and not self.at_call()
        if before.kind in ("name", "number") and (is_word or token.text in "%?@'"):
            return "Put an operator there, or a column's name with spaces or symbols in backticks."
        if token.kind == "string" and not given:
            return "Write a column's name without quotes; if it has spaces, in backticks."
        return given or "Check the operators and brackets there."

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        check_nesting(self._depth)
        yield
        self._depth -= 1


def tokens_of(text: str) -> list[Token]:
    return Tokens(text)._tokens


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise LimitError(
            f"The formula is nested more than {MAX_NESTING} deep. "
            "Compute part of it as a column first."
        )
