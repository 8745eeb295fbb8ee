"""Requests, retries and streams over HTTP."""
