"""A tool in a line of text."""

from thena.values import wording
from thena.values.messages import ToolSpec


def signature(tool: ToolSpec) -> str:
    """The tool's name, parameters and description."""
    properties = tool.schema.get("properties", {})
    parameters = ", ".join(f"{name}: {schema.get('type')}" for name, schema in properties.items())
    return wording.TOOL_ENTRY.format(
        name=tool.name, parameters=parameters, description=tool.description
    )
