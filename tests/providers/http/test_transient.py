"""Whether a provider's error says that the same call may work later."""

import pickle

import pytest

from tests.providers.asking import every_protocol, reply_to
from tests.providers.http.test_faults import IN_STREAM_ERRORS, up_to_text
from tests.stand_in import Raw, framed
from thena import ContextOverflowError, ProviderError


async def error_of(protocol, response, **fields):
    with pytest.raises(ProviderError) as caught:
        await reply_to(protocol, response, **fields)
    return caught.value


@pytest.mark.parametrize(
    ("response", "transient"),
    [
        (Raw("Overloaded", 529), True),
        (Raw("Slow down", 429), True),
        (Raw("Slow down", 429, {"Retry-After": "3600"}), True),
        (Raw(status=None, then="drop"), True),
        (Raw({"error": {"code": "insufficient_quota"}}, 429), False),
        (Raw("Bad key", 401), False),
        (Raw("the request exceeds the available context size", 500), False),
    ],
)
async def test_an_error_says_whether_to_try_again_later(response, transient):
    assert (await error_of("chat", response)).transient is transient


@every_protocol
async def test_a_fault_after_some_text_is_transient_though_it_is_not_retried(protocol):
    start, fault = up_to_text(protocol), framed(protocol, IN_STREAM_ERRORS[protocol])
    for response in (Raw(start, then="drop"), Raw(start), Raw([*start, fault])):
        assert (await error_of(protocol, response, streamed=True)).transient


def test_an_error_of_your_own_goes_by_its_status_unless_told_and_survives_pickling():
    errors = [ProviderError("x", status=status) for status in (503, 429, 401, None)]
    errors += [ProviderError("x", transient=True), ProviderError("x", status=503, transient=False)]
    errors += [ContextOverflowError("x", status=500)]
    told = [error.transient for error in pickle.loads(pickle.dumps(errors))]
    assert told == [True, True, False, False, True, False, False]
