"""Generates inputs by randomly mutating valid samples."""

import re
from collections.abc import Sequence
from random import Random

_MAX_INPUT_LENGTH = 200_000
_EDGE_CASE_TOKENS = [
    *"\0\t\n\r \x1b\x85\xa0\u2028\ufeff\ud800\udcff\"'\\%/:@?#&=+-*,;.~_[]{}()<>",
    # Digits that `int` may reject, and letters whose length changes with their case.
    *"٣²½ßİſ🐍",
    *["0", "00", "-1", "60", "1e9", "1e999", "nan", "inf", "0x10", "1_0", "%00", "%ff", "\r\n"],
    *[str(2**31), str(2**63), str(2**64), "9" * 30, "9" * 5000, "0." + "0" * 30 + "1"],
]
_TOKEN_PATTERN = re.compile(r"\w+|\W")


def mutate_sample(random: Random, samples: Sequence[str]) -> str:
    tokens = _TOKEN_PATTERN.findall(random.choice(samples))
    for _ in range(random.choice([1, 1, 1, 2, 2, 3, 8])):
        start = random.randint(0, len(tokens))
        end = start + random.choice([0, 1, 1, 1, 2, 5])
        tokens[start:end] = [_generate_replacement(random, samples, "".join(tokens[start:end]))]
    return "".join(tokens)[:_MAX_INPUT_LENGTH]


def _generate_replacement(random: Random, samples: Sequence[str], original: str) -> str:
    match random.randrange(12):
        case 0:
            return ""
        case 1:
            return original[:200] * random.choice([2, 2, 3, 3, 50, 5000])
        case 2:
            return chr(random.randrange(random.choice([0x80, 0x3000, 0x110000])))
        case 3 | 4:
            return str(random.randrange(random.choice([8, 64, 10_000])))
        case 5 | 6 | 7:
            return random.choice(_EDGE_CASE_TOKENS)
        case _:
            tokens = _TOKEN_PATTERN.findall(random.choice(samples)) or [""]
            start = random.randrange(len(tokens))
            return "".join(tokens[start : start + random.choice([1, 1, 2, 6])])
