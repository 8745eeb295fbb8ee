import pytest

from tests.integrations.front_ends.clients import AgUi, Vercel
from thena import App
from thena.checkpoints import MemoryCheckpoints


@pytest.fixture(params=[AgUi, Vercel], ids=["ag_ui", "vercel"])
def kind(request):
    return request.param


@pytest.fixture
async def connect(kind):
    """A function from a graph to a client of it, once for each protocol."""
    apps = []

    def client_of(graph, **options):
        apps.append(App(graph, checkpoints=MemoryCheckpoints()))
        return kind(apps[-1], **options)

    yield client_of
    for app in apps:
        await app.aclose()
