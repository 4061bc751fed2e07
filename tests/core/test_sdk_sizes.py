"""Size expressions, against Python's own arithmetic."""

import itertools
import math

import numpy as np
import pytest
import sympy

from trtcore import Dim, sdk

N, M = Dim("n", max=12).size, Dim("m", max=5).size
POINTS = [{"n": n, "m": m} for n, m in itertools.product(range(1, 13), range(1, 6))]
SYMBOLS = sdk.SizeSymbols(n=N, m=M)


@pytest.mark.parametrize(
    "text", ["7", "2*n + max(m, 3)", "(m - n) // 3", "-n % 4", "min(n, m, 4) ** 2", "math.trunc(1.5 * float(n))"]
)
def test_sizes_in_text(text):
    size = SYMBOLS.size_of(text)
    assert [sdk.resolve(size, at) for at in POINTS] == [eval(text, {"math": math, **at}) for at in POINTS]


@pytest.mark.parametrize(
    "text", ["True", "False", "n % 2 == 0 and n < m", "2 <= n < 3 * m", "not (n != m or n > 3)", "(n >= 4) | (m == 1)"]
)
def test_conditions_in_text(text):
    margin = SYMBOLS.condition_of(text).margin
    assert [sdk.resolve(margin, at) >= 0 for at in POINTS] == [eval(text, {**at}) for at in POINTS]


def test_sizes_in_sympy():
    n, m = sympy.symbols("n m", integer=True)
    expression = sympy.Max(n, 4) * m**2 - sympy.Mod(n, 3)
    size = SYMBOLS.size_of(expression)
    assert [sdk.resolve(size, at) for at in POINTS] == [expression.subs({n: at["n"], m: at["m"]}) for at in POINTS]


@pytest.mark.parametrize("text", ["k + 1", "n / 2", "n * 0.5", "n ** m", "n < 2", "n and m", "print(n)", "n +"])
def test_what_is_no_integer_arithmetic_is_refused(text):
    with pytest.raises(sdk.UnsupportedFormError):
        SYMBOLS.size_of(text)


def test_only_a_linear_expression_of_one_new_symbol_is_solved():
    symbols = sdk.SizeSymbols()
    for text in ("a * a", "a + b", "a // 2", "max(a, 3)"):
        symbols.learn(text, N)
    assert symbols.unknown_in("b + a") == ["a", "b"]
    symbols.learn("2*a + 1", 2 * N + 1)
    symbols.learn("a", M)
    assert symbols == {"a": N}


def test_a_condition_has_no_truth_at_conversion():
    with pytest.raises(sdk.UnsupportedFormError, match="depends on dynamic sizes"):
        bool(SYMBOLS.condition_of("n > m"))


def test_a_scaled_size_is_rounded_in_the_framework_s_type():
    factor = float(np.float32(0.7))
    assert (sdk.scaled_size(640, factor, "float32"), sdk.scaled_size(640, factor)) == (448, 447)
    assert [sdk.resolve(sdk.scaled_size(N, 0.7), {"n": n}) for n in range(1, 13)] == [
        int(n * 0.7) for n in range(1, 13)
    ]
    with pytest.raises(sdk.UnsupportedFormError, match="rounds unevenly"):
        sdk.scaled_size(Dim("wide", max=100).size, 0.7)  # 90 * 0.7 is just under 63
