"""A support desk on aiohttp, with its routes in docs/cookbook.md. It needs a strong model."""

from aiohttp import web
from model_flags import chosen_model, command_line
from msgspec import DecodeError, json, to_builtins
from shop import TOKENS, agents, logged_in

from thena import Answer, App, Approve, CheckpointError, DecisionError, handoffs
from thena.checkpoints import SqliteCheckpoints, saved_thread
from thena.errors import StoreUnavailableError


def support_desk(model, store) -> web.Application:
    app = App(handoffs(*agents(model)), checkpoints=store)

    async def say(request, customer, thread):
        if not (text := (await request.read()).decode().strip()):
            raise web.HTTPBadRequest(text="The message is blank.")
        if asked := [call.id for call in thread.pending if call.name == "ask_customer"]:
            return await app.resume(thread.run_ids[-1], {asked[0]: Answer(text)}, data=customer)
        return await app.run(text, thread=customer, data=customer)

    async def decide(request, customer, thread):
        if (call := request.match_info["call"]) not in [one.id for one in thread.pending]:
            raise web.HTTPNotFound(text="No such call is pending.")
        verdict = json.decode(await request.read(), type=dict | str)  # Edits, or why it is denied.
        decision = Approve(verdict) if isinstance(verdict, dict) else verdict
        return await app.resume(thread.run_ids[-1], {call: decision}, data=customer)

    def route(act, is_allowed):
        async def handle(request):
            user, customer = logged_in(request), request.match_info["customer"]
            if not is_allowed(user.name == customer, user.is_staff):
                raise web.HTTPForbidden()
            try:
                result = act and await act(request, customer, await saved_thread(store, customer))
            except CheckpointError as error:  # It is busy, or another request got there first.
                is_down = isinstance(error, StoreUnavailableError)
                raise (web.HTTPServiceUnavailable() if is_down else web.HTTPConflict()) from error
            except (DecisionError, DecodeError, UnicodeError) as error:
                raise web.HTTPUnprocessableEntity(text=str(error)) from None
            thread = await saved_thread(store, customer)
            said = [(m.role, m.content) for m in thread.history if m.content and m.role != "tool"]
            shown = {"status": result and result.status, "said": said, "pending": thread.pending}
            return web.json_response(to_builtins(shown))

        return handle

    service, path = web.Application(client_max_size=8192), "/threads/{customer:[^/]{1,256}}"
    service.router.add_get(path, route(None, lambda own, staff: own or staff))
    service.router.add_post(path, route(say, lambda own, staff: own))
    service.router.add_post(path + "/{call}", route(decide, lambda own, staff: staff and not own))
    service.on_cleanup.append(lambda _: app.aclose())
    return service


if __name__ == "__main__":
    model = chosen_model(command_line(__doc__).parse_args())
    print(TOKENS, flush=True)
    web.run_app(support_desk(model, SqliteCheckpoints("desk.db")), host="127.0.0.1", port=8000)
