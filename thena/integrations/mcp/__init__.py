"""The Model Context Protocol. Needs the `mcp` extra."""

from thena.errors import missing_extra

try:
    from thena.integrations.mcp.server import mcp_server
    from thena.integrations.mcp.tools import mcp_tools
except ImportError as error:
    raise missing_extra("thena.integrations.mcp", "mcp") from error

__all__ = ["mcp_server", "mcp_tools"]
