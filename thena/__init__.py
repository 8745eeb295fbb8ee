"""An asyncio-first, functional library for LLM agents."""

from importlib import import_module
from typing import TYPE_CHECKING

from thena.app.app import App
from thena.app.handle import Run
from thena.app.one_shot import run, run_sync
from thena.errors import (
    BudgetError,
    BudgetExceededError,
    CheckpointError,
    ContextOverflowError,
    DecisionError,
    DefinitionError,
    FatalToolError,
    McpError,
    MissingExtraError,
    NestingError,
    OutputError,
    ProviderError,
    ReplayError,
    ReportError,
    RunClaimedError,
    RunEndedError,
    ThenaError,
    ThreadBusyError,
    VectorStoreError,
)
from thena.graph.agents import Agent
from thena.graph.as_tool import as_tool
from thena.graph.context import RunContext, until_answered
from thena.graph.plugins import Plugin
from thena.graph.steps import Step, Workflow, ask, branch, each, loop, parallel, seq, to_mermaid
from thena.graph.tools import Tool, tool
from thena.parsing import DEFAULT_PARSERS, Parser
from thena.providers.base import ChatRequest, Provider, Reply
from thena.providers.fallback import Fallback
from thena.providers.http.retry import Retry
from thena.providers.pricing import Pricing
from thena.providers.settings import Sampling
from thena.providers.vendors import provider
from thena.recording.masking.secrets import redact_secrets
from thena.usage import Usage
from thena.values.budget import Budget
from thena.values.media import File, Image
from thena.values.messages import Message, ToolCall, ToolResult, ToolSpec
from thena.values.questions import Answer, Approve
from thena.values.results import LoopOutcome, RunResult, Turn
from thena.wording import DEFAULT_CUE

# A program uses few of these, so each is imported when it is first asked for.
_LAZY = {
    "Anthropic": "thena.providers.anthropic.messages",
    "Local": "thena.providers.local.provider",
    "Ollama": "thena.providers.ollama",
    "OpenAIChat": "thena.providers.openai.chat",
    "OpenAIResponses": "thena.providers.openai.responses",
    "Rate": "thena.providers.http.rate",
    "Report": "thena.recording.writing.files",
    "context_window": "thena.context.window",
    "handoffs": "thena.graph.handoffs",
    "load_prompt": "thena.graph.prompts",
    "post_json": "thena.providers.http.post",
}

if TYPE_CHECKING:
    from thena.context.window import context_window
    from thena.graph.handoffs import handoffs
    from thena.graph.prompts import load_prompt
    from thena.providers.anthropic.messages import Anthropic
    from thena.providers.http.post import post_json
    from thena.providers.http.rate import Rate
    from thena.providers.local.provider import Local
    from thena.providers.ollama import Ollama
    from thena.providers.openai.chat import OpenAIChat
    from thena.providers.openai.responses import OpenAIResponses
    from thena.recording.writing.files import Report
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'thena' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_LAZY[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})


__all__ = [
    "DEFAULT_CUE",
    "DEFAULT_PARSERS",
    "Agent",
    "Answer",
    "Anthropic",
    "App",
    "Approve",
    "Budget",
    "BudgetError",
    "BudgetExceededError",
    "ChatRequest",
    "CheckpointError",
    "ContextOverflowError",
    "DecisionError",
    "DefinitionError",
    "Fallback",
    "FatalToolError",
    "File",
    "Image",
    "Local",
    "LoopOutcome",
    "McpError",
    "Message",
    "MissingExtraError",
    "NestingError",
    "Ollama",
    "OpenAIChat",
    "OpenAIResponses",
    "OutputError",
    "Parser",
    "Plugin",
    "Pricing",
    "Provider",
    "ProviderError",
    "Rate",
    "ReplayError",
    "Reply",
    "Report",
    "ReportError",
    "Retry",
    "Run",
    "RunClaimedError",
    "RunContext",
    "RunEndedError",
    "RunResult",
    "Sampling",
    "Step",
    "ThenaError",
    "ThreadBusyError",
    "Tool",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "Turn",
    "Usage",
    "VectorStoreError",
    "Workflow",
    "as_tool",
    "ask",
    "branch",
    "context_window",
    "each",
    "handoffs",
    "load_prompt",
    "loop",
    "parallel",
    "post_json",
    "provider",
    "redact_secrets",
    "run",
    "run_sync",
    "seq",
    "to_mermaid",
    "tool",
    "until_answered",
]
