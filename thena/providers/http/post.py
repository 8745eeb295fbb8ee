"""thena's HTTP call, for a provider of your own."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from aiohttp import ClientSession
from typing_extensions import TypeVar

from thena.providers.http.client import DEFAULT_TIMEOUT, Endpoint, checked_url, read_json
from thena.providers.http.encoding import encode
from thena.providers.http.rate import Rate
from thena.providers.http.retry import DEFAULT_RETRY, Retry

T = TypeVar("T", default=Any)


async def post_json(
    url: str,
    body: Any,
    *,
    into: type[T] = Any,  # type: ignore[assignment]
    session: ClientSession | None = None,
    headers: Mapping[str, str] | None = None,
    retry: Retry | bool = DEFAULT_RETRY,
    timeout: float | None = DEFAULT_TIMEOUT,
    limit: Rate | None = None,
) -> tuple[T, int]:
    """POST JSON with the retries, limits and errors of thena's own providers.

    Args:
        url: Where to post. A redirect is not followed.
        body: Anything that msgspec can write as JSON.
        into: The type that the answer must have, such as a dataclass or a Struct.
        session: Pass `request.session`. Without one, the call opens and closes its own.
        headers: Sent with the request. Their values never appear in an error.
        retry: How failures are retried, or `False`.
        timeout: The longest silence to bear, in seconds, or `None` for no limit.
        limit: A `Rate` to keep. Tokens are estimated from the body's size, and not corrected.

    Returns:
        The answer, and the number of requests that it took, for `Reply(attempts=...)`.

    Raises:
        ProviderError: The call failed, or the answer holds an `error` or does not fit `into`.
    """
    checked = checked_url("post_json", url)
    endpoint = Endpoint("The server", checked, headers or {}, retry, timeout, limit)
    return await endpoint.post(encode(body), partial(read_json, into=into), session)
