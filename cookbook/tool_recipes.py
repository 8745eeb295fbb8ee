"""Three tools to copy: read files in one folder, fetch from allowed sites, run listed commands.

thena ships no tools, because what is safe depends on your application. Whatever a model reads can
tell it what to do next, so treat each argument as a stranger's, and read each recipe's warning.

    python cookbook/tool_recipes.py docs "How many lines has memory.md?" --server ollama

Choosing among three tools needs a stronger model than the embedded one.
"""

import asyncio
import os
import signal
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import aiohttp
from model_flags import chosen_model, command_line
from yarl import URL

from thena import Agent, Tool, ToolResult, load_prompt, loop, run_sync, tool

MAX_BYTES = 20_000
MAX_REDIRECTS = 5
SECONDS = 20


def file_reader(folder: Path) -> Tool:
    """A tool that reads the files in `folder`, except hidden ones.

    Warning: the model, its host, and any tool that sends data out can then see all of them. Someone
    who can write to the folder can get past the check, with a hard link or by swapping in a symlink
    just after it. Use a folder that only you can change.
    """

    @tool(idempotent=True)
    def read_file(path: str) -> str:
        """Read a text file, given its path within the folder."""
        with (folder / file_inside(folder, path)).open("rb") as file:
            return shown(file.read(MAX_BYTES + 1))

    return read_file


def web_reader(sites: Iterable[str]) -> Tool:
    """A tool that GETs pages from `sites`, each a scheme and a host, and a port if it is unusual.

    Warning: a URL can carry anything that the model knows to those sites, and their pages can
    instruct it. The check is on names, so allow only sites whose owners and DNS you trust.
    """
    allowed = [URL(site).origin() for site in sites]
    description = f"Fetch a web page. Its URL must be on: {', '.join(map(str, allowed))}"

    @tool(description=description, timeout=SECONDS)
    async def http_get(url: str) -> ToolResult:
        target = URL(url)
        async with aiohttp.ClientSession() as session:
            for _ in range(MAX_REDIRECTS + 1):  # Followed here, so that each hop is checked.
                async with session.get(on_site(target, allowed), allow_redirects=False) as response:
                    if not (300 <= response.status < 400 and "Location" in response.headers):
                        text = f"HTTP {response.status}\n{shown(await start_of(response.content))}"
                        return ToolResult(text, is_error=not response.ok)
                    target = target.join(URL(response.headers["Location"]))
        raise PermissionError(f"There were more than {MAX_REDIRECTS} redirects")

    return http_get


def command_runner(folder: Path, commands: Mapping[str, Sequence[str]]) -> Tool:
    """A tool that runs one of `commands` on a file in `folder`, with no shell. POSIX only.

    You write each program with its options. The model picks a name and a file, and nothing else.

    Warning: the command has your rights. List no program that runs what it reads (python, make,
    git), or pass `approval=True` to `@tool`. The warning of `file_reader` holds here too.
    """
    description = f"Run a command on a file. The commands are: {', '.join(commands)}"

    @tool(description=description, timeout=SECONDS)
    async def run_command(command: str, path: str) -> ToolResult:
        if command not in commands:
            raise PermissionError(description)
        process = await asyncio.create_subprocess_exec(
            *commands[command],
            f"./{file_inside(folder, path)}",  # So that a file named -x is never an option.
            cwd=folder,
            env={"PATH": os.defpath},  # Your own variables may hold keys.
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            output = await start_of(process.stdout)
            failed = len(output) <= MAX_BYTES and await process.wait() != 0
            return ToolResult(shown(output), is_error=failed)
        finally:
            if process.returncode is None or not process.stdout.at_eof():
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.communicate()

    return run_command


def file_inside(folder: Path, path: str) -> Path:
    """Where `path` really leads, relative to `folder`. Each refusal reads the same."""
    with suppress(OSError, RuntimeError, ValueError):
        file = (folder / path).resolve(strict=True)
        inside = file.relative_to(folder.resolve())
        if file.is_file() and not any(part.startswith(".") for part in inside.parts):
            return inside
    raise PermissionError(f"{path!r} is not a readable file in the folder")


def on_site(url: URL, sites: Sequence[URL]) -> URL:
    """`url`, if it is on one of `sites`. Request this very object: two parsers can disagree."""
    origins = [(site.scheme, site.raw_host, site.port) for site in sites]
    if (url.scheme, url.raw_host, url.port) not in origins or url.user or url.password:
        raise PermissionError(f"Only these sites are allowed: {', '.join(map(str, sites))}")
    return url


async def start_of(stream: asyncio.StreamReader | aiohttp.StreamReader) -> bytes:
    """No more of `stream` than is shown, and a byte to tell whether it goes on."""
    try:
        return await stream.readexactly(MAX_BYTES + 1)
    except asyncio.IncompleteReadError as ended:
        return ended.partial


def shown(content: bytes) -> str:
    text = content[:MAX_BYTES].decode("utf-8-sig", errors="replace")
    return text + ("\n[The rest was cut.]" if len(content) > MAX_BYTES else "")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path, help="the folder that the model may read")
    parser.add_argument("question")
    parser.add_argument("--site", action="append", help="a site to allow, as https://host")
    args = parser.parse_args()

    commands = {"count_lines": ["wc", "-l"], "last_lines": ["tail", "-n", "20"]}
    tools = [file_reader(args.folder), command_runner(args.folder, commands)]
    if args.site:
        tools.append(web_reader(args.site))
    prompt = load_prompt("prompts/tool_recipes.md")
    agent = Agent("assistant", chosen_model(args), prompt, tools=tools)
    print(run_sync(loop(agent), args.question, log=True))


if __name__ == "__main__":
    main()
