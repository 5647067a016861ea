"""Reads tests/golden, and spoils inputs for the tests of parsers."""

import json
import random
from pathlib import Path

GOLDEN = Path(__file__).parent.parent / "golden"


def golden(name):
    return json.loads((GOLDEN / f"{name}.json").read_text())


def mutations(samples, count):
    """Seeded variations of strings or bytes: runs cut, repeated, replaced or taken from another."""
    chance = random.Random(1)
    for _ in range(count):
        text = chance.choice(samples)
        for _ in range(chance.randint(1, 3)):
            start = chance.randint(0, len(text))
            end = start + chance.choice([0, 1, 1, 2, 9, len(text)])
            other = chance.choice([sample for sample in samples if type(sample) is type(text)])
            borrowed = other[chance.randint(0, len(other)) :][: chance.randint(1, 9)]
            noise = chance.randbytes(1)
            noise = noise if isinstance(text, bytes) else noise.decode("latin-1")
            middle = chance.choice([text[:0], text[start:end] * 2, borrowed, noise])
            text = text[:start] + middle + text[end:]
        yield text
