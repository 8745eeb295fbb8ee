"""The markers that models put around their calls, their reasoning and their tools' results."""

# MiniMax M3 writes this before each tag of a call.
MINIMAX = "]<]minimax[>["
APERTUS = "<|tools_prefix|>"

# What a family puts before each word of `<invoke name="f"><parameter name="a">`.
NAMESPACES = ("", "|DSML| ", "atem:", "steptml:")

# The openers of calls, by family. Any of them may wrap any body.
TAGS = {
    "hermes": ("<tool_call>", "<tool_call id="),  # Qwen's XML and GLM use it too.
    "tagged_json": (
        "<function_call>",
        "<tool_use>",
        "<tool_calls>",
        "<toolcall>",
        "[TOOL_CALL]",
        "[TOOL_REQUEST]",
        "<|action_start|>",
        "<|plugin|>",
    ),
    "llama": ("<|python_tag|>", "<|python_start|>"),
    "lfm": ("<|tool_call_start|>",),
    "mistral": ("[TOOL_CALLS]",),
    "seed": ("<seed:tool_call>",),
    "deepseek": ("<|tool_calls_begin|>", "<|tool_call_begin|>"),
    "dsml": ("<|DSML| function_calls>", "<|DSML| tool_calls>", "<|DSML| calls>"),
    "kimi": ("<|tool_calls_section_begin|>", "<|open|>tools<|sep|>"),
    "minimax": (f"{MINIMAX}<tool_call>",),
    "muse": ("<atem:function_calls>",),
    "apertus": (APERTUS,),
    "longcat": ("<longcat_tool_call>",),
    "gigachat": ("<|function_call|>", "<|message_sep|> function call<|role_sep|>"),
    "granite": ("<|tool_call|>",),
    "command_r": ("<|START_ACTION|>",),
    "function_calls": ("<function_calls>", "<minimax:tool_call>"),
    "gemma": ("<start_function_call>", "<|tool_call>"),
}
WRAPPERS = tuple(tag for tags in TAGS.values() for tag in tags)

# These start a body, with or without a wrapper. So do the keys of `xml_arguments.INVOKES`.
FUNCTION_OPENERS = ("<function=", "<function/")
FENCES = ("```json", "```")

CLOSERS = (
    *("</tool_call>", "</function_call>", "</tool_use>", "</tool_calls>", "</toolcall>"),
    *("</tools>", "[/TOOL_CALL]", "[/TOOL_CALLS]", "[END_TOOL_REQUEST]", "<|action_end|>"),
    *("<|python_end|>", "<|tool_call_end|>", "<|tool_calls_end|>", "<|tool_calls_section_end|>"),
    *("</seed:tool_call>", "</minimax:tool_call>", "</function>"),
    *(f"</{space}{tag}>" for space in NAMESPACES for tag in ("invoke", "function_calls")),
    *("</|DSML| tool_calls>", "</|DSML| calls>", "<|tool_call_end|> <|tool_sep|>"),
    *(f"{MINIMAX}</invoke>", f"{MINIMAX}</tool_call>", "</longcat_tool_call>", "<|tools_suffix|>"),
    *(f"<|close|>{section}<|sep|>" for section in ("json", "call", "tools")),
    *("<|/tool_call|>", "<|END_ACTION|>", "<end_function_call>", "<tool_call|>", "<|call|>"),
    # The ends of a turn, which some servers leave in.
    *("<|eom_id|>", "<|eot_id|>", "<|eom|>", "<|eot|>", "<|end|>", "<|return|>", "<|im_end|>"),
    *("<|END_OF_TURN_TOKEN|>", "<|end_of_sentence|>", "<end_of_turn>", "<|role_end|>", "</s>"),
    *("<|close|>message<|sep|>", "<|end_of_msg|>", "<|assistant_end|>"),
)

# Reasoning, and a tool's result repeated back. The tables map an opener to its closer.
THINKING_TAGS = (
    *("think", "thinking", "thought", "reasoning", "reasoning_scratchpad"),
    *("seed:think", "mm:think"),
)
REASONING = {
    "[think]": "[/think]",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel>thought": "<channel|>",
    "<|open|>think<|sep|>": "<|close|>think<|sep|>",
    "<|inner_prefix|>": "<|inner_suffix|>",
}
# The models that write these sections may go from reasoning to calls without closing it.
SECTIONS = {
    "<|tool_calls_section_begin|>": "<|tool_calls_section_end|>",
    "<|open|>tools<|sep|>": "<|close|>tools<|sep|>",
    APERTUS: "<|tools_suffix|>",
}
RESULTS = {
    "<tool_response>": "</tool_response>",
    "<tool_result>": "</tool_result>",
    "<function_results>": "</function_results>",
    "<|tool_response>": "<tool_response|>",
    "<start_function_response>": "<end_function_response>",
    "[tool_results]": "[/tool_results]",
    "[tool_result]": "[end_tool_result]",
}

# An answer, with all that may end it. The strays are dropped wherever they stand, since the
# template may have written their opener.
RESPONSES = {
    "<|start_response|>": ("<|end_response|>",),
    "<|open|>response<|sep|>": ("<|close|>response<|sep|>", "<|open|>tools<|sep|>"),
}
STRAYS = ("<|close|>response<|sep|>", "<|close|>message<|sep|>", "<|end_of_msg|>")

REASONING_CLOSERS = (*(f"</{tag} >" for tag in THINKING_TAGS), *REASONING.values())
