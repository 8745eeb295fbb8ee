"""Each format, written the way that its models write it."""

import json


def envelope(name, arguments):
    return json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)


def keywords(name, arguments):
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def elements(template, arguments):
    return "".join(
        template.format(
            key=key,
            value=value if isinstance(value, str) else json.dumps(value),
            string=json.dumps(isinstance(value, str)),
            type="string" if isinstance(value, str) else "json",
        )
        for key, value in arguments.items()
    )


def gemma(value):
    match value:
        case str():
            return f'<|"|>{value}<|"|>'
        case list():
            return f"[{','.join(map(gemma, value))}]"
        case dict():
            return "{" + ",".join(f"{key}:{gemma(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


def tree(value):
    """MiniMax M3's nested tags. It can't tell `"1"` from `1` in a list, so a list is JSON."""
    return elements("]<]minimax[>[<{key}>{value}]<]minimax[>[</{key}>", value)


QWEN = "<parameter={key}>\n{value}\n</parameter>\n"
GLM = "<arg_key>{key}</arg_key><arg_value>{value}</arg_value>"
INVOKE = '<parameter name="{key}">{value}</parameter>\n'
DSML = '<｜DSML｜parameter name="{key}" string="{string}">{value}</｜DSML｜parameter>'
MINICPM = '<param name="{key}"><![CDATA[{value}]]></param>'
KIMI = '<|open|>argument key="{key}" type="{type}"<|sep|>{value}<|close|>argument<|sep|>'

FORMATS = {
    "hermes": "<tool_call>\n{envelope}\n</tool_call>",
    "tagged_json": "<TOOLCALL>[{envelope}]</TOOLCALL>",
    "bare_json": "{envelope}",
    "fenced_json": "```json\n{envelope}\n```",
    "envelope": '{{"function": {{"name": "{name}", "arguments": {quoted}}}}}',
    "loose_json": "{{'name': '{name}', 'arguments': {python},}}",
    "llama3": "<|python_tag|>{envelope}<|eom_id|>",
    "function_tag": "<function={name}>{json}</function>",
    "pythonic": "[{keywords}]",
    "tool_code": "```tool_code\nprint(default_api.{keywords})\n```",
    "olmo": "<function_calls>{keywords}</function_calls>",
    "mistral": "[TOOL_CALLS]{name}[ARGS]{json}",
    "qwen_xml": "<tool_call>\n<function={name}>\n{qwen}</function>\n</tool_call>",
    "glm": "<tool_call>{name}{glm}</tool_call>",
    "deepseek": "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n{json}\n```",
    "dsml": '<｜DSML｜invoke name="{name}">{dsml}</｜DSML｜invoke>',
    "kimi": "<|tool_call_begin|>functions.{name}:0<|tool_call_argument_begin|>{json}",
    "harmony": "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{json}",
    "granite": "<|tool_call|>[{envelope}]",
    "longcat": "<longcat_tool_call>{envelope}</longcat_tool_call>",
    "gigachat": "<|message_sep|>\n\nfunction call<|role_sep|>\n{envelope}",
    "phi4": "functools[{envelope}]",
    "command_r": "<|START_ACTION|>[{envelope}]<|END_ACTION|>",
    "invoke_xml": '<function_calls><invoke name="{name}">\n{invoke}</invoke></function_calls>',
    "gemma": "<|tool_call>call:{name}{gemma}<tool_call|>",
    "spaced_dsml": '<｜DSML｜ calls><｜DSML｜ invoke name="{name}">{json}</｜DSML｜ invoke>',
    "minicpm": '<function name="{name}">{minicpm}</function>',
    "hunyuan": "<tool_calls><tool_call>{name}<tool_sep>{glm}</tool_call></tool_calls>",
    "muse": 'to={name}<|message|><atem:function_calls><atem:invoke name="{name}">{atem}'
    "</atem:invoke></atem:function_calls><|eot|>",
    "step": '<｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="{name}">{steptml}'
    "</steptml:invoke><｜tool_call_end｜>",
    "minimax": ']<]minimax[>[<invoke name="{name}">{tree}]<]minimax[>[</invoke>',
    "kimi_k3": '<|open|>tools<|sep|><|open|>call tool="{name}" index="1"<|sep|>{kimi}'
    "<|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|>",
    "apertus": '<|tools_prefix|>[{{"{name}": {json}}}]<|tools_suffix|>',
    "react": "Action: {name}\nAction Input: {json}",
    "name_json": "{name}\n{json}",
}


def written(name, arguments):
    """One call in every format, by the format's name."""
    parts = {
        "name": name,
        "envelope": envelope(name, arguments),
        "json": json.dumps(arguments),
        "quoted": json.dumps(json.dumps(arguments)),
        "python": repr(arguments),
        "keywords": keywords(name, arguments),
        "qwen": elements(QWEN, arguments),
        "glm": elements(GLM, arguments),
        "invoke": elements(INVOKE, arguments),
        "dsml": elements(DSML, arguments),
        "gemma": gemma(arguments),
        "minicpm": elements(MINICPM, arguments),
        "kimi": elements(KIMI, arguments),
        "tree": tree(arguments),
        **{
            space: elements(INVOKE.replace("parameter", f"{space}:parameter"), arguments)
            for space in ("atem", "steptml")
        },
    }
    return {family: template.format(**parts) for family, template in FORMATS.items()}
