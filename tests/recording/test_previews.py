"""No start of a streamed text shows a piece of what the whole text has masked."""

import pytest

from tests.recording.runs import KEY
from thena import redact_secrets
from thena.recording.previews import safe_start


@pytest.mark.parametrize(
    "secret",
    [
        KEY.replace("a1", "ZZ"),
        "Bearer ZZ12345678",
        "postgres://ann:ZZ\u00e4ZZ@db/shop",
        "password: ZZ ZZa ZZb\n",
        "<password>ZZ ZZ ZZ</password>",
        '{"api_key": ["ZZ ZZ", "ZZ"]}',
        'token = """ZZ\nZZ ZZ"""',
        "-----BEGIN PRIVATE KEY-----\nProc: ZZ\nZZZZ\n-----END PRIVATE KEY-----",
        f"\u5bc6\u94a5{KEY.replace('a1', 'ZZ')}\u3002",
    ],
)
def test_no_piece_of_a_secret_is_shown(secret):
    text = f"Here it is.\n{secret} Done."
    assert "Z" not in redact_secrets(text)

    starts = [safe_start(text[:end], redact_secrets) for end in range(len(text) + 1)]

    assert [start for start in starts if "Z" in start] == []
    assert starts[-1].startswith("Here it is.")


@pytest.mark.parametrize(
    ("text", "redact", "shown"),
    [
        ("One two thr", redact_secrets, "One two "),
        ("\u4f60\u597d\u4e16", redact_secrets, "\u4f60\u597d\u4e16"),
        ("One two thr", None, "One two thr"),
        ("Card 4111 1111 ", str.lower, ""),
    ],
)
def test_the_rest_is_shown_as_far_as_it_is_known_to_be_safe(text, redact, shown):
    assert safe_start(text, redact) == shown
