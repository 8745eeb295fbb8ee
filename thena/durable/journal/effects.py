"""What is saved of each kind of effect, and what a resume gives back."""

import asyncio
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from thena.durable.journal.owner import Owner, Start, may_read_data
from thena.durable.refusals import send_with_fewer_media
from thena.durable.values.codec import as_json
from thena.durable.values.item_identity import locations_in
from thena.runner.invocation import is_repeatable
from thena.runner.place import Effect, Handler

_RECALLS_AT_ONCE = 32  # A resume may have thousands, and none of them waits.


class _Attempt(Struct):
    """What an effect that will be remembered has left in the entries so far."""

    drafts: list[int] | None = []  # None once a resume can no longer come this way.
    recalls: list[str] = []  # The paths of results that only this effect asks for.


_attempt: ContextVar[_Attempt] = ContextVar("thena attempt")


class Journal:
    """The layers of one durable run."""

    def __init__(self, owner: Owner, start: Start) -> None:
        self._owner, self._lease, self._start = owner, owner.lease, start
        self._recalls = 0

    async def own(self, proceed: Handler, effect: Effect) -> Any:
        """Hold the app's run from its claim to its ending, and find a nested run's place in it."""
        at, owner = effect.at, self._owner
        if at.parent:
            owner.keeper.look(at.parent, _attempt.get().drafts)
            owner.place_nested(effect)
            with owner.keeper.keeping(at, effect.input):
                return await proceed(effect)
        _attempt.set(_Attempt())
        return await owner.hold(self._start, proceed, effect)

    async def remember(self, proceed: Handler, effect: Effect) -> Any:
        """The result from before a resume, or else a new one, saved with what it changed."""
        path, at, keeper = effect.path, effect.at, self._owner.keeper
        if path in self._owner.progress.results:
            self._recalls += 1
            if self._recalls % _RECALLS_AT_ONCE == 0:
                await asyncio.sleep(0)
            with keeper.restoring(path):
                return keeper.packer(at).unpack(self._owner.progress.results[path])
        if at.kind == "tool" and not effect.name:
            self._lease.mark(path)
        elif effect.name.startswith("before_prompt"):  # A model call begins with its prompt.
            self._lease.mark(f"{at.path}/{effect.name.replace('before_prompt', 'chat')}")
        outer, attempt = _attempt.get(), _Attempt()
        token = _attempt.set(attempt)
        try:
            result = await proceed(effect)
        except BaseException:
            if outer.drafts is not None:  # They count after all if `on_error` answers.
                outer.drafts += attempt.drafts or ()
            raise
        finally:
            _attempt.reset(token)
        changes = self._lease.changes
        for unneeded in attempt.recalls:
            changes.results.pop(unneeded, None)
        with keeper.saving():
            changes.results[path] = keeper.packer(at).written(result)
        changes.kept += attempt.drafts or ()
        keeper.commit(at)
        if effect.name:
            outer.recalls.append(path)
        else:
            self._lease.save_soon()
        return result

    async def keep(self, proceed: Handler, effect: Effect) -> Any:
        """Mark a step as begun, and give it back the conversation, state or item of its own."""
        path = effect.at.path = self._owner.progress.moved.get(effect.at.path, effect.at.path)
        if path not in self._owner.progress.begun and path not in self._owner.progress.results:
            if (outer := effect.at.parent) and outer.kind == "branch":
                self._lease.changes.routes[outer.path] = as_json(outer.record["route"])
            self._lease.mark(path)
            self._lease.changes.begun[path] = True
        with self._owner.keeper.keeping(effect.at):
            result = await proceed(effect)
        self._lease.changes.begun.pop(path, None)
        return result

    async def remember_items(self, proceed: Handler, effect: Effect) -> Any:
        """Remember the items of an `each`, with where the state holds them."""

        async def located(effect: Effect) -> Any:
            items = await proceed(effect)
            return [items, locations_in(effect.at, items)]

        items, locations = await self.remember(located, effect)
        if effect.path in self._owner.progress.results:
            self._owner.keeper.locations[effect.at.path] = locations
        return items

    async def around_hook(self, proceed: Handler, effect: Effect) -> Any:
        """A user's code starts once all before it is saved, and its end is saved in turn."""
        await self._lease.save()
        result = await self._owner.keeper.watch(proceed, effect, _attempt.get().drafts)
        self._lease.fall_due(flush=effect.name == "step")
        return result

    async def around_chat(self, proceed: Handler, effect: Effect) -> Any:
        await self._lease.save()
        if effect.at.parent and effect.at.parent.kind != "chat":  # Else it is part of that call.
            self._lease.mark(effect.at.path)
        said = await proceed(effect)
        self._lease.changes.call_ids += [call.id for call in said.message.tool_calls]
        self._lease.fall_due()
        return said

    def around_request(self, proceed: Handler, effect: Effect) -> Awaitable[Any]:
        task = self._owner.thread_task
        return send_with_fewer_media(proceed, effect, task) if task else proceed(effect)

    async def write_ahead(self, proceed: Handler, effect: Effect) -> Any:
        """A tool starts only once the store knows that it may have."""
        at, lease, tool = effect.at, self._lease, effect.input.tool
        attempt = _attempt.get()
        if may_read_data(tool):  # Once it has started, it could not be run again with data.
            at.run.shared.given_data()
        if not is_repeatable(tool):  # Neither it nor its middleware will run again.
            self._owner.keeper.look(at, attempt.drafts)
            self._owner.keeper.commit(at)
            lease.changes.kept += attempt.drafts or ()
            attempt.drafts = None
        lease.changes.begun[at.path] = True
        lease.fall_due(flush=attempt.drafts is None)
        try:
            await lease.save()
        except asyncio.CancelledError:
            lease.changes.begun[at.path] = at.path in at.run.shared.begun
            raise
        try:
            return await self._owner.keeper.watch(proceed, effect, attempt.drafts, tool)
        finally:
            if attempt.drafts is None:
                self._owner.keeper.commit(at)
            lease.fall_due()
