"""The numbers of a draw of noise, on Python's integers, as docs/noise.md defines them."""

import math

import numpy as np

WORD = 2**32


def philox(counter, key):
    for round in range(10):
        first, second = divmod(0xD2511F53 * counter[0], WORD), divmod(0xCD9E8D57 * counter[2], WORD)
        keys = (key[0] + round * 0x9E3779B9) % WORD, (key[1] + round * 0xBB67AE85) % WORD
        counter = second[0] ^ counter[1] ^ keys[0], second[1], first[0] ^ counter[3] ^ keys[1], first[1]
    return counter


def key_of(seed, *numbers):
    key = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]) // 2**11
    for number in numbers:
        words = philox((number % WORD, number // WORD % WORD, 0, 1), (key % WORD, key // WORD))
        key = words[0] + words[1] // 2**11 * WORD
    return key


def draw(seed, number, steps, rows, shape, member=0):
    """The `number`-th draw of a program, at these steps of the loops around it: an array of that shape for each row."""
    key, count = key_of(seed, member, number, *steps), math.prod(shape)

    def entries(row):
        for quartet in range(math.ceil(count / 4)):
            words = philox((row, quartet, 0, 0), (key % WORD, key // WORD))
            for first, second in words[:2], words[2:]:
                radius = math.sqrt(-2 * math.log((first * 256 + second % 256 + 0.5) / 2**40))
                angle = 2 * math.pi * (second // 256) / 2**24
                yield from (radius * math.cos(angle), radius * math.sin(angle))

    return np.array([list(entries(row))[:count] for row in range(rows)]).reshape(rows, *shape)
