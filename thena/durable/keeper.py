"""The layers that save and restore what a run works on: its conversations, states and items.

A conversation is saved as an effect ends well, and only the calls of one turn share one at a time.
A state is shared by steps that run at once, so each change to it is saved as a draft of the
effect that made it. The draft is kept when that effect ends well, and else a resume takes it back.
"""

from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from types import coroutine
from typing import Any

from msgspec import MsgspecError, Struct

from thena.durable.deltas import Tracked, Watched
from thena.durable.format import Progress
from thena.durable.lease import Lease
from thena.durable.values.codec import Packer
from thena.durable.values.item_identity import Location, is_scalar, rejoined
from thena.graph.context import Held
from thena.graph.conversation import Scope
from thena.graph.tools import Tool
from thena.runner.halts import Pause
from thena.runner.place import Effect, Handler, Place

_UNFIT = (TypeError, ValueError, OverflowError, RecursionError, MsgspecError)


class _Editor(Struct, eq=False):
    drafts: list[int] | None  # With none, its changes count whatever becomes of it.
    on_thread: bool
    path: str
    has_context: bool = True


class Keeper:
    def __init__(self, lease: Lease, packer: Packer, progress: Progress) -> None:
        self.locations: dict[str, dict[int, Location]] = {}  # Of the items of each resumed `each`.
        self._lease, self._packer, self._progress = lease, packer, progress
        self._numbers = count(max(progress.drafts, default=0) + 1)
        # Each by the id of what it follows.
        self._standings: dict[int, Tracked] = {}
        self._scopes: dict[int, Tracked] = {}
        self._watched: dict[int, Watched] = {}

    def packer(self, at: Place) -> Packer:
        """Knows the classes that the graph of `at`'s run declares."""
        standing = self._standings.get(id(at.run))
        return standing.packer if standing else self._packer

    @contextmanager
    def keeping(self, at: Place, graph: Any = None) -> Iterator[None]:
        """Restore what `at` has of its own, and follow it. A run comes with its `graph`."""
        outer, owned = None if graph else at.parent, list[Held]()
        has_scope = outer is None or at.scope is not outer.scope
        tracked = partial(Tracked, at.path, progress=self._progress, inherits=graph is None)
        try:
            with self.restoring(at.path):
                packer = self.packer(at.parent or at)
                if graph:
                    packer = packer.extended(graph) if at.parent else packer
                    self._standings[id(at.run)] = tracked(at.run.standing, packer)
                if has_scope:
                    self._scopes[id(at.scope)] = tracked(at.scope, packer)
                    if at.scope.outputs and at.path in self._progress.lists:
                        _share_outputs(at.scope, packer)
                if outer is None or at.path not in self._progress.results:
                    self._watch_own(at, outer, packer, owned)
            if graph:
                self.commit(at)
            yield
        except Pause:
            self._verify(owned, last=True)
            raise
        else:
            self._verify(owned, last=True)
        finally:
            for watched in self._of(owned):  # A cleanup may have edited it.
                self._look(watched, None, [at.path])
            if graph:
                self.complete()
                self._standings.pop(id(at.run), None)
            if has_scope:
                self._scopes.pop(id(at.scope), None)
            for held in owned:
                del self._watched[id(held)]

    def _watch_own(self, at: Place, outer: Place | None, packer: Packer, owned: list[Held]) -> None:
        has_state = outer is None or at.state is not outer.state
        has_item = outer and at.item is not outer.item and not is_scalar(at.item.value)
        for name, held, is_own in (("state", at.state, has_state), ("item", at.item, has_item)):
            if is_own:
                self._watched[id(held)] = Watched(f"{at.path}#{name}", held, packer, self._progress)
                owned.append(held)
        if outer and has_item:
            index = int(at.path.removeprefix(f"{outer.path}/").partition(":")[0])
            if location := self.locations.get(outer.path, {}).get(index):
                at.item.value = rejoined(at.item.value, outer, location, packer.fingerprint)

    def commit(self, at: Place) -> None:
        """Add the changes to `at`'s conversation to the next entry."""
        with self.saving():
            if scope := self._scopes.get(id(at.scope)):
                scope.add_changes(self._lease.changes)
        self._verify(_reach(at))

    def complete(self) -> None:
        """Add what every run has spent, which counts whatever becomes of the work."""
        for standing in self._standings.values():
            standing.add_changes(self._lease.changes)

    def watch(
        self,
        proceed: Handler,
        effect: Effect,
        drafts: list[int] | None,
        tool: Tool[..., Any] | None = None,
    ) -> Awaitable[Any]:
        """Run a user's code, and whenever it waits or ends, note its edits in `drafts`."""
        if watched := self._of(_reach(effect.at)):
            editor = _Editor(drafts, False, effect.at.path)
            if tool:
                editor.on_thread = not tool.is_async
                editor.has_context = bool(tool.context_parameter)
            return self._watching(proceed, effect, watched, editor)
        return proceed(effect)

    async def _watching(
        self, proceed: Handler, effect: Effect, watched: list[Watched], editor: _Editor
    ) -> Any:
        def before() -> None:
            # While others are in flight, their tasks or threads may have edited it since.
            for one in watched:
                if not one.is_written or any(o.drafts is not editor.drafts for o in one.editors):
                    active = [o for o in one.editors if o is not editor or o.on_thread]
                    self._look(one, None, _suspects(active))

        def after() -> None:
            self.look(effect.at, editor.drafts, editor)

        async def work() -> Any:
            return await proceed(effect)

        for one in watched:
            one.editors.append(editor)
        try:
            return await _in_slices(work(), before, after)
        finally:
            for one in watched:
                one.editors.remove(editor)

    def look(self, at: Place, drafts: list[int] | None, editor: _Editor | None = None) -> None:
        """Note in `drafts` what the code that is running at `at` has edited since the last look."""
        for one in self._of(_reach(at)):
            others = [o for o in one.editors if o.on_thread and o is not editor]
            by = _suspects([editor or _Editor(drafts, False, at.path), *others])
            self._look(one, None if others else drafts, by)

    def _of(self, held: Iterable[Held]) -> list[Watched]:
        watched = self._watched
        return [watched[id(one)] for one in held if one.value is not None and id(one) in watched]

    def _look(self, watched: Watched, drafts: list[int] | None, by: list[str]) -> None:
        with suppress(*_UNFIT):  # It need fit only once its editor has ended.
            for edit in watched.edits(0 if drafts is None else next(self._numbers)):
                edit.by = by
                self._lease.changes.edits.append(edit)
                if drafts is not None:
                    drafts.append(edit.draft)

    def _verify(self, held: Iterable[Held], *, last: bool = False) -> None:
        """Fail the next save if a state or an item would not come back as it is."""
        for one in self._of(held):
            with self.saving():
                if last or one.is_stale or not one.is_written:
                    self._lease.changes.edits += one.edits(0)
                one.verify(now=last)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """A value that can't be saved fails the next save."""
        try:
            yield
        except _UNFIT as error:
            self._lease.fail(
                f"can't be saved: {error}. Its state, outputs and items must fit their declared "
                "types, and have a JSON form."
            )

    @contextmanager
    def restoring(self, path: str) -> Iterator[None]:
        try:
            yield
        except _UNFIT as error:
            fix = "Resume it with the types that it was saved with."
            raise self._lease.fail(f"can't be restored at {path}: {error}. {fix}") from None


def _suspects(editors: list[_Editor]) -> list[str]:
    """Those who may have made an edit. With no context, it takes a closure to reach the value."""
    return [one.path for one in editors if one.has_context] or [one.path for one in editors]


def _reach(at: Place | None) -> Iterable[Held]:
    """The states and items round a place. Those of outer runs can be reached by a closure."""
    found: dict[Held, None] = {}
    while at:
        found[at.state] = found[at.item] = None
        at = at.parent
    return found


def _share_outputs(scope: Scope, packer: Packer) -> None:
    """After branches, the output is made of the very objects in `outputs`, which JSON parts."""
    for shared in (scope.outputs.copy(), scope.outputs[-1]):
        is_alike = type(shared) is type(scope.output) and not is_scalar(shared)
        if is_alike and packer.fingerprint(shared) == packer.fingerprint(scope.output):
            scope.output = shared


@coroutine
def _in_slices(
    work: Any, before: Callable[[], None], after: Callable[[], None]
) -> Generator[Any, Any, Any]:
    """Await a coroutine, with a call on each side of every stretch in which it does not wait."""
    advance, given = work.send, None
    while True:
        before()
        try:
            awaited = advance(given)
        except StopIteration as end:
            return end.value
        finally:
            after()
        try:
            advance, given = work.send, (yield awaited)
        except BaseException as error:
            advance, given = work.throw, error
