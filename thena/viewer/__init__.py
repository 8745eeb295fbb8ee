"""Runs in a browser, while they happen."""

from thena.viewer.live import viewer

__all__ = ["viewer"]
