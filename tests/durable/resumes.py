"""A run beside its resumes. Each prefix of its entries is what a killed process leaves."""

from tests.durable.stores import ListStore
from thena import App


async def resume(graph, entries, decisions=None, **options):
    async with App(graph, checkpoints=ListStore(entries), **options) as app:
        return await app.resume("r", decisions)


async def with_every_resume(graph, *, plugins=(), **start):
    """The result of a whole run, and then that of a resume from each of its saves."""
    store = ListStore()
    async with App(graph, checkpoints=store, plugins=plugins) as app:
        results, entries = [await app.run("go", run_id="r", **start)], store.entries
        for point in range(1, len(entries)):
            store.entries = entries[:point]
            results.append(await app.resume("r"))
    assert len(results) > 1
    return results
