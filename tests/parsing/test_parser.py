import json

import pytest

from tests.parsing.replies import TOOLS, failures, read, spelled, streamed
from thena import DEFAULT_PARSERS, DefinitionError, Parser
from thena.parsing import Rescued, rescue


def read_run(cursor):
    name = cursor.name()
    if cursor.sees("{"):
        yield name, cursor.json()


RUN = Parser("run", ["@run"], read_run, closers=["@end"])
REPLY = 'Wait. @run inventory {"aisle": "@end"} @end Soon.'


def test_a_users_parser_reads_whole_replies_and_streams():
    rescued = read(REPLY, parsers=(RUN, *DEFAULT_PARSERS))

    assert spelled(rescued.calls) == '[["inventory", {"aisle": "@end"}]]'
    assert streamed(REPLY, parsers=[RUN])[1] == rescued.content == "Wait.  Soon."


def test_what_a_parser_yields_nothing_for_stays_content():
    assert read("Type @run to start.", parsers=[RUN]) == Rescued("Type @run to start.")


@pytest.mark.parametrize(
    ("reply", "failure", "content"),
    [
        ("@run nope {}", ["nope", None], ""),
        ('@run inventory {"aisle": "B', ["", "cut_off"], ""),
        ("@run inventory {aisle} more @end Bye.", ["", "malformed"], "Bye."),
    ],
)
def test_a_users_parser_gets_failures_for_free(reply, failure, content):
    rescued = read(reply, parsers=[RUN])

    assert (rescued.calls, failures(rescued), rescued.content) == ((), [failure], content)


def test_the_first_parser_has_priority_and_the_next_reads_what_it_declines():
    def read_mine(cursor):
        return [("list_printers", {})] if cursor.take("printers") else None

    parsers = (Parser("mine", "<tool_call>", read_mine), *DEFAULT_PARSERS)
    rescued = read("<tool_call>printers\n<tool_call>inventory</tool_call>", parsers=parsers)

    assert [call.name for call in rescued.calls] == ["list_printers", "inventory"]


def test_an_opener_that_is_a_word_counts_at_the_start_of_a_sentence():
    parsers = [Parser("word", ["USE {tool}"], lambda cursor: [("inventory", {})])]

    assert len(read("USE inventory. USE inventory", parsers=parsers).calls) == 2
    assert not read("I USE inventory. use inventory. USEinventory", parsers=parsers).calls


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("{", "malformed"),
        ("[]", "malformed"),
        ('{"a": NaN}', "malformed"),
        ("[" * 10**5, "too_large"),
    ],
    ids=["not json", "not an object", "nan", "deep"],
)
def test_what_a_parsers_own_decoder_gets_wrong_is_a_failed_call(body, problem):
    def read_block(cursor):
        try:
            text = cursor.until("%%")
        except Exception:  # Waiting for more text is no Exception, so this does not hide it.
            text = "{}"
        yield "inventory", json.loads(text)

    rescued = read(
        f"%%{body}%%", parsers=[Parser("block", ["%%"], read_block)], size=1 + len(body) // 9
    )

    assert (rescued.calls, failures(rescued)[0][1]) == ((), problem)


@pytest.mark.parametrize("openers", [[], [""], [" a"], [3], ["a" * 65], None])
def test_unusable_openers_are_refused(openers):
    with pytest.raises(DefinitionError, match="Parser 'mine': openers must be strings"):
        Parser("mine", openers, read_run)


def test_read_must_be_a_function():
    with pytest.raises(DefinitionError, match="read must be a function"):
        Parser("mine", ["@run"], "read_run")


def test_a_chain_must_hold_parsers():
    with pytest.raises(DefinitionError, match="not a Parser"):
        rescue("Hello", TOOLS, [read_run])
