"""Embedders for tests. They are not models."""

import random
import re
import zlib


class WordCounts:
    """Texts are near when they share words."""

    def __init__(self, size=64):
        self.size = size

    async def embed(self, texts):
        vectors = [[0.0] * self.size for _ in texts]
        for text, vector in zip(texts, vectors, strict=True):
            for word in re.findall(r"\w+", text.lower()):
                vector[zlib.crc32(word.encode()) % self.size] += 1
        return vectors


class Scattered:
    """Each text has a direction of its own."""

    async def embed(self, texts):
        return [[noise.gauss() for _ in range(16)] for noise in map(random.Random, texts)]


class Altered:
    """`WordCounts`, with `alter` applied to each vector. It keeps the texts that it was given."""

    def __init__(self, alter=list):
        self.alter, self.texts = alter, []

    async def embed(self, texts):
        self.texts += texts
        return [self.alter(vector) for vector in await WordCounts().embed(texts)]


class Fixed:
    """Gives the same vectors, whatever the texts."""

    def __init__(self, *vectors):
        self.vectors = vectors

    async def embed(self, texts):
        return self.vectors
