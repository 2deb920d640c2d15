"""The factors after a `|`: absorbed as in fixest, or a random intercept as in lme4."""

from typing import NamedTuple

from shardfit.errors import FormulaError
from shardfit.formula.expressions import Transform, nodes_of
from shardfit.formula.formula import Effect, Identifier
from shardfit.formula.operations import COMPARISONS
from shardfit.formula.parsing.syntax import read_operand
from shardfit.formula.parsing.tokens import Token, Tokens, tokens_of
from shardfit.formula.parsing.variables import VariableReader
from shardfit.formula.states import stateful

_FORMS = "Write `y ~ x | a + b^c` to absorb effects, or `y ~ x + (1 | a)` for a random intercept."


class _Bar(NamedTuple):
    start: int  # Of the text that the other terms do without.
    stop: int
    factors: slice
    is_random: bool


def without_effects(text: str) -> str:
    """The formula with its effects blanked out, so that the rest keeps its place."""
    for bar in _bars(text):
        kept = "1" if text[bar.start] == "(" else ""
        text = text[: bar.start] + kept.ljust(bar.stop - bar.start) + text[bar.stop :]
    return text


def read_effects(text: str, variables: VariableReader) -> tuple[Effect, ...]:
    effects: dict[frozenset[str], Effect] = {}
    for bar in _bars(text):
        tokens = Tokens(text[bar.factors].rjust(bar.factors.stop))
        while True:
            effect = _effect(tokens, variables, bar.is_random)
            names = frozenset(variable.name for variable in effect.variables)
            if effects.setdefault(names, effect).is_random != effect.is_random:
                raise FormulaError(f"`{effect.name}` is both absorbed and random. Choose one.")
            if bar.is_random or not tokens.accept("+"):
                break
        if tokens.next.kind != "end":
            raise tokens.unexpected("`^`" if bar.is_random else "`+`, `^` or the end", _FORMS)
    if len(effects) > 1 and any(effect.is_random for effect in effects.values()):
        raise FormulaError(
            "A formula may have absorbed effects or one random intercept, and this has "
            f"{' and '.join(f'`{effect.name}`' for effect in effects.values())}. Keep the largest "
            "as the random intercept and make the others ordinary factors, or absorb them all."
        )
    return tuple(effects.values())


def columns_after_bars(text: str) -> list[str]:
    """The names that effects use, found without knowing the data."""
    tokens = (token for bar in _bars(text) for token in tokens_of(text[bar.factors]))
    return [token.text.strip("`") for token in tokens if token.kind in ("name", "quoted")]


def _effect(tokens: Tokens, variables: VariableReader, is_random: bool) -> Effect:
    if tokens.next.kind not in ("name", "quoted"):
        raise tokens.unexpected("a column", _FORMS)
    crossed = [variables.read(read_operand(tokens))]
    while tokens.accept("^", ":"):
        crossed.append(variables.read(read_operand(tokens)))
    for variable in crossed:
        nodes = list(nodes_of(variable.expression))
        if stateful(iter(nodes)) or any(isinstance(node, Transform) for node in nodes):
            raise FormulaError(
                f"`{variable.name}` cannot come after `|`. Make it an ordinary term, or compute "
                "it as a column first."
            )
    identifiers = tuple(Identifier(v.name, v.expression, v.kind) for v in crossed)
    return Effect((":" if is_random else "^").join(v.name for v in crossed), identifiers, is_random)


def _bars(text: str) -> list[_Bar]:
    """Within a function, or between comparisons, `|` means "or"."""
    tokens = [*tokens_of(text), Token("end", "", len(text))] if "|" in text else []
    words, opened, bars = [token.text for token in tokens], [], []
    for at, token in enumerate(tokens):
        if token.text in ("(", "[", "{"):
            opened.append(at)
        elif token.text in (")", "]", "}") and opened:
            first = opened.pop()
            if not opened and first and tokens[first - 1].kind != "name" and token.text == ")":
                bars += _random_intercept(text, tokens[first - 1 : at + 2])
        elif token.text == "|" and not opened and "~" in words[:at]:
            if words[at - 1] == "~":
                raise FormulaError("The formula has no terms before `|`. Write `y ~ 1 | a`.")
            return [*bars, _Bar(token.start, len(text), slice(token.start + 1, len(text)), False)]
    return bars


def _random_intercept(text: str, tokens: list[Token]) -> list[_Bar]:
    """`tokens` are a pair of brackets, with one more on each side."""
    before, opening, *inside, closing, after = tokens
    words = [token.text for token in inside]
    if "|" not in words or not {*COMPARISONS, "%in%", "!", "&", "is.na"}.isdisjoint(words):
        return []
    written = text[opening.start : closing.start + 1]
    if words[:2] != ["1", "|"]:
        raise FormulaError(
            f"`{written}` asks for a random slope, and only an intercept can be random. Write "
            '`(1 | group)`; or, if you mean "or", put it inside `I()`.'
        )
    if before.text not in ("+", "~") or after.text not in ("+", "-", "|", ""):
        raise FormulaError(f"`{written}` must be a term of its own. Add it with `+`.")
    start = before.start if before.text == "+" else opening.start
    return [_Bar(start, closing.start + 1, slice(inside[1].start + 1, closing.start), True)]
