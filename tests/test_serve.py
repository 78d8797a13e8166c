"""`deepagent serve` through the official client, and logging in to a server."""

import asyncio
import re
import socket
import threading
from contextlib import asynccontextmanager

import httpx2
import pytest
import uvicorn
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server import MCPServer
from starlette.responses import JSONResponse, RedirectResponse

from tests.project import DEEPAGENT, lead, wait_for
from tests.scripted import call

TOKEN = "a-token-that-is-long-enough"
JOB = "await Promise.all([1, 2].map((n) => task({description: `item ${n}`})))"


def on_stdio(project, *flags, **options):
    return Client(StdioServerParameters(command=DEEPAGENT, args=["serve", *flags], cwd=project.root), **options)


def listening(project, *flags):
    process = project.start("serve", "--http", 0, *flags, env={"DEEPAGENT_SERVE_TOKEN": TOKEN})
    return process, process.stderr.readline().split()[-1]


@asynccontextmanager
async def on_http(url):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        yield client


async def told(client, tool, /, **args):
    result = await client.call_tool(tool, args)
    return result.structured_content or result.content[0].text


def test_workflows_are_typed_tools_that_reload_and_a_caller_stays_within_bounds(project, server):
    server.brain = lead(call("write_file", file_path="a.txt", content="x"), "written")
    own = project.outcome("run", "go").id

    async def main():
        async with on_stdio(project) as client:
            tools = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
            assert tools["review"]["properties"]["verify"]["type"] == "boolean"
            assert {"run", "result", "cancel", "map", "research"} < set(tools)
            done = await told(client, "run", prompt="go")
            assert (done["status"], done["answer"], done["files"]["changed"]) == ("done", "written", ["a.txt"])
            project.save_workflow(JOB)
            assert (await told(client, "job"))["answer"] == ["did item 1", "did item 2"]
            assert "max_cost" in await told(client, "run", prompt="go", max_cost=99)
            assert "outside the workspace" in await told(client, "research", question="q", input="../")
            assert "has no run" in await told(client, "result", run=own, resume=True)

    asyncio.run(main())
    assert not (project.root / "a.txt").exists()


@pytest.mark.slow
def test_a_long_call_reports_progress_and_its_id_outlives_the_server(project, server):
    project.save_workflow(JOB)
    is_held, progress = True, []

    async def brain(request):
        while is_held and request.prompt == "item 2":
            await asyncio.sleep(0.02)
        return f"did {request.prompt}"

    async def note(*update):
        progress.append(update[2])

    async def main():
        nonlocal is_held
        async with on_stdio(project, "--wait", "1") as client:
            run = (await client.call_tool("job", {}, progress_callback=note)).structured_content["run"]
            while not any("1 of 2 tasks done" in each for each in progress):
                await client.call_tool("result", {"run": run}, progress_callback=note)
        async with on_stdio(project, "--wait", "1") as client:
            stopped = await client.call_tool("result", {"run": run})
            assert (stopped.is_error, stopped.structured_content["status"]) == (True, "interrupted")
            assert (await told(client, "result", run=run, resume=True))["status"] == "running"
            assert (await told(client, "cancel", run=run))["status"] == "interrupted"
            is_held = False
            await told(client, "result", run=run, resume=True)
            while (last := await told(client, "result", run=run))["status"] == "running":
                pass
            assert last["answer"] == ["did item 1", "did item 2"]

    server.brain = brain
    asyncio.run(main())
    assert [request.prompt for request in server.requests].count("item 1") == 1


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize(
    ("action", "outcome"), [("accept", "Wrote"), ("decline", "declined"), (None, "needs approval")]
)
def test_an_approval_goes_to_the_client_or_stops_the_run(project, server, mode, action, outcome):
    project.configure(approve=["write_file"])
    server.brain, asked = lead(call("write_file", file_path="a.txt", content="x")), []

    async def answer(_, params):
        asked.append(params.message)
        return types.ElicitResult(action=action, content={} if action == "accept" else None)

    async def main():
        async with on_stdio(project, mode=mode, elicitation_callback=answer if action else None) as client:
            return await told(client, "run", prompt="go")

    assert outcome in str(asyncio.run(main()))
    assert ["a.txt" in message for message in asked] == [True] * bool(action)


@pytest.mark.slow
def test_http_needs_its_token_and_fifty_calls_share_the_limit(project, server):
    assert "DEEPAGENT_SERVE_TOKEN" in project.cli("serve", "--http", 0, code=2).stderr
    project.configure(limits={"concurrency": 4})
    project.write(
        "workflows/echo.js",
        'export const meta = {description: "d", args: {n: {type: "integer"}}};\nawait task({description: `item ${args.n}`})',
    )
    busy, most = 0, 0

    async def brain(request):
        nonlocal busy, most
        most = max(most, busy := busy + 1)
        await asyncio.sleep(0.2)
        busy -= 1
        return f"did {request.prompt}"

    async def main():
        async with on_http(url) as client:
            return await asyncio.gather(*(told(client, "echo", n=n) for n in range(50)))

    server.brain = brain
    process, url = listening(project)
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    refused = [{}, {"Authorization": "Bearer x"}, bearer | {"Origin": "http://a.test"}, bearer | {"Host": "a.test"}]
    assert [httpx2.post(url, json={}, headers=each).status_code for each in refused] == [401, 401, 403, 421]
    assert [each["answer"] for each in asyncio.run(main())] == [f"did item {n}" for n in range(50)]
    assert most == 4

    async def stopped():
        async with on_http(url) as client:
            waiting = asyncio.create_task(told(client, "echo", n=0))
            await asyncio.to_thread(wait_for, lambda: server.count > 50)
            process.terminate()
            return await waiting

    server.brain = lambda _: asyncio.sleep(30)
    assert asyncio.run(stopped())["status"] == "interrupted"
    assert "Traceback" not in process.communicate()[1]


def test_a_review_runs_through_it(starter, reviewers):
    async def main():
        async with on_stdio(starter) as client:
            return await told(client, "review", base="main")

    starter.write("new.py", "x = 1\n")
    done = asyncio.run(main())
    assert (done["status"], done["answer"]["complete"], done["tasks"] > 0) == ("done", True, True)


def protected(base):
    """An MCP server that is its own authorization server."""
    server = MCPServer("it")
    server.tool(name="hello")(lambda: "hello")
    inner = server.streamable_http_app()
    documents = {
        "/.well-known/oauth-protected-resource/mcp": {"resource": f"{base}/mcp", "authorization_servers": [base]},
        "/.well-known/oauth-authorization-server": {
            **{f"{name}_endpoint": f"{base}/{name}" for name in ("authorization", "token", "registration")},
            "issuer": base,
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
        },
        "/registration": {"client_id": "c", "token_endpoint_auth_method": "none"},
        "/token": {"access_token": "granted", "token_type": "Bearer"},
    }

    async def app(scope, receive, send):
        if scope["type"] == "lifespan" or (b"authorization", b"Bearer granted") in scope["headers"]:
            return await inner(scope, receive, send)
        if scope["path"] == "/authorization":
            query = httpx2.QueryParams(scope["query_string"])
            response = RedirectResponse(f"{query['redirect_uri']}?code=1&state={query['state']}")
        elif scope["path"] in documents:
            response = JSONResponse(documents[scope["path"]], 201 if scope["path"] == "/registration" else 200)
        else:
            response = JSONResponse({}, 401 if scope["path"] == "/mcp" else 404, {"WWW-Authenticate": "Bearer"})
        return await response(scope, receive, send)

    return app


@pytest.mark.slow
def test_a_server_that_needs_oauth_works_after_a_login(project, server, tmp_path):
    listener = socket.create_server(("127.0.0.1", 0))
    base = f"http://127.0.0.1:{listener.getsockname()[1]}"
    remote = uvicorn.Server(uvicorn.Config(protected(base), log_level="critical", ws="none"))
    threading.Thread(target=remote.run, args=[[listener]], daemon=True).start()
    project.configure(tools={"it": {"mcp": {"url": f"{base}/mcp"}}}, agent={"tools": ["it"]})
    server.brain, env = lead(call("it_hello")), {"XDG_STATE_HOME": str(tmp_path), "BROWSER": "true"}
    try:
        assert "deepagent login it" in project.cli("run", "go", env=env, code=3).stderr
        process = project.start("login", "it", env=env)
        url = wait_for(lambda: re.search(r"http://\S+", process.stderr.readline()))[0]
        httpx2.get(url, follow_redirects=True)
        assert "logged in to it" in process.communicate()[1]
        assert project.cli("run", "go", env=env).stdout == "hello\n"
        project.cli("login", "it", "--forget", env=env)
        assert "deepagent login it" in project.cli("run", "go", env=env, code=3).stderr
    finally:
        remote.should_exit = True
