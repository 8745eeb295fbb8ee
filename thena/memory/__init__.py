"""Vector memory: remember texts, and recall them by meaning."""

from thena.memory.embedder import Embedder
from thena.memory.pgvector import PgVectorStore
from thena.memory.qdrant import QdrantStore
from thena.memory.store import Entry, Hit, Selector, VectorStore
from thena.memory.vector_memory import VectorMemory

__all__ = [
    "Embedder",
    "Entry",
    "Hit",
    "PgVectorStore",
    "QdrantStore",
    "Selector",
    "VectorMemory",
    "VectorStore",
]
