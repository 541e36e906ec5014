"""Sockets and conversations, in one daphne process on PostgreSQL."""

import asyncio
import json
import resource
import time
from contextlib import AsyncExitStack, closing
from http.client import HTTPConnection
from itertools import pairwise
from statistics import median, quantiles

from websockets.asyncio.client import connect

from benchmarks.model import CHATS, TURN_SECONDS
from benchmarks.rig import Site, medians, ratio, sender
from tests.support import services
from tests.support.programs import free_port

GAP = 0.2
ROUNDS = 7
IDLE = 2000
# The library leaves one of a pool's connections to the site, so 20 calls at once need more than 20.
POOL = {"pool": {"min_size": 24}}


def measure():
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * IDLE, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    port = free_port()
    with (
        services.postgres() as postgres,
        Site(postgres, ANTHROPIC_BASE_URL=f"http://127.0.0.1:{port}") as site,
    ):
        site.start("benchmarks.model", port, port=port)
        for part in (side_by_side, long_conversation, idle, streaming, deltas):
            # Without a pool, every connection that is open is one that something holds.
            server = site.daphne(DATABASE_OPTIONS={} if part in (idle, streaming) else POOL)
            yield from part(Chats(site, server))
            server.kill()


class Chats:
    def __init__(self, site, server):
        self.site, self.server = site, server

    def stats(self):
        return json.loads(sender(self.server, "/stats/", {}, expect="kB")())

    def connections(self):
        query = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
        return self.site.sql(query)[0][0]

    def new(self):
        create = sender(
            self.server, "/assistant/conversations/", self.site.headers, {}, expect="id", status=201
        )
        return f"/assistant/conversations/{json.loads(create())['id']}/"

    def socket(self, path="/"):
        url = f"ws://127.0.0.1:{self.server.port}{path}"
        return connect(
            url, additional_headers=self.site.headers, proxy=None, ping_interval=None, compression=None
        )

    async def stream(self, socket, path, **body):
        await socket.send(json.dumps({"stream": 1, "path": path, "body": body}))
        while (event := json.loads(await socket.recv()))["event"] != "done":
            assert event["event"] not in ("error", "tool_error"), event
            yield event


def side_by_side(chats):
    """Beside ours, a consumer that makes Django's requests and does nothing else."""
    measures = {
        "/": "20 sockets that each call a 100 ms view ÷ one",
        "/requests/1/": "The same through a bare consumer that makes the view's request",
        "/requests/2/": "And with a request to sign in before it, as a stream has",
    }

    async def call(socket):
        assert [event["event"] async for event in chats.stream(socket, "/call/")][-1] == "tool_result"

    async def calls(sockets):
        await asyncio.gather(*map(call, sockets))

    with asyncio.Runner() as runner:
        stack, actions = AsyncExitStack(), {}
        for path in measures:
            sockets = [runner.run(stack.enter_async_context(chats.socket(path))) for _ in range(20)]
            actions |= {(path, n): lambda some=sockets[:n]: runner.run(calls(some)) for n in (1, 20)}
        times = medians(actions, 15)
        runner.run(stack.aclose())
    for path, measure in measures.items():
        yield ratio(measure, times[path, 20], times[path, 1])


def long_conversation(chats):
    def turn_in(messages):
        say = sender(
            chats.server, f"{chats.new()}messages/", chats.site.headers, {"prompt": "5 0"}, expect="idle"
        )
        for _ in range(messages // 2):
            say()

        def turn():
            start = time.perf_counter()
            say()
            seconds = time.perf_counter() - start
            newest = "SELECT id FROM kizuna_assistant_message ORDER BY id DESC LIMIT 2"
            chats.site.sql(f"DELETE FROM kizuna_assistant_message WHERE id IN ({newest})")
            return seconds

        return turn

    times = medians({size: turn_in(size) for size in (50, 500)}, 30)
    yield ratio("A turn after 500 messages ÷ after 50", times[500], times[50])


def idle(chats):
    async def follow(stack, path):
        socket = await stack.enter_async_context(chats.socket())
        await socket.send(json.dumps({"stream": 1, "path": f"{path}events/", "body": {"follow": True}}))
        assert json.loads(await socket.recv())["event"] == "prompt"

    async def hold():
        path = chats.new()
        sender(chats.server, f"{path}messages/", chats.site.headers, {"prompt": "1 0"}, expect="idle")()
        async with AsyncExitStack() as stack:
            await follow(stack, path)
            before = chats.stats()
            for _ in range(IDLE // 10):
                await asyncio.gather(*(follow(stack, path) for _ in range(10)))
            samples = []
            for _ in range(11):
                await asyncio.sleep(0.5)
                samples.append((chats.connections(), chats.stats()))
            return before, samples

    before, samples = asyncio.run(hold())
    connections, threads = (
        median(count for count, _ in samples),
        median(stats["threads"] for _, stats in samples),
    )
    yield (
        "2,000 sockets that follow an idle chat: memory for each",
        f"{(samples[-1][1]['kB'] - before['kB']) / IDLE:.0f} kB",
    )
    yield (
        "Their database connections; threads, and with one socket",
        f"{connections}; {threads}, {before['threads']}",
    )


def streaming(chats):
    async def over_socket(stack, path):
        socket = await stack.enter_async_context(chats.socket())
        await socket.send(json.dumps({"stream": 1, "path": path, "body": {"prompt": "100 2"}}))

    async def over_http(stack, path):
        http = stack.enter_context(closing(HTTPConnection("127.0.0.1", chats.server.port)))
        http.request(
            "POST", path, '{"prompt": "100 2"}', {"Content-Type": "application/json", **chats.site.headers}
        )

    async def sample(count):
        """The median threads and connections once this many turns are running."""
        while chats.site.sql("SELECT count(lease) FROM kizuna_assistant_conversation")[0][0] < count:
            await asyncio.sleep(0.2)
        await asyncio.sleep(1)
        samples = []
        for _ in range(7):
            await asyncio.sleep(0.2)
            samples.append((chats.stats()["threads"], chats.connections()))
        return ", ".join(str(median(side)) for side in zip(*samples, strict=True))

    async def hold():
        found = []
        async with asyncio.timeout(150), AsyncExitStack() as stack:
            for begun, count in pairwise((0, 20, CHATS)):
                for number in range(begun, count):
                    await (over_http if number % 2 else over_socket)(stack, f"{chats.new()}messages/")
                found.append(await sample(count))
        return "; ".join(found)

    yield (
        "Threads and connections while 20 chats stream, half of them over HTTP; while 200 do",
        asyncio.run(hold()),
    )


def deltas(chats):
    """The two sides take turns, so that both meet the machine at the same speed."""
    relay = Chats(chats.site, chats.site.daphne())
    each_turn = round(TURN_SECONDS / GAP)
    # The last delta is in a turn of its own, so that no reply ends while the others are measured.
    count = ROUNDS * each_turn + 1

    async def listen(socket, path, side):
        events = chats.stream(socket, f"{path}messages/", prompt=f"{count} {GAP} {side}")
        heard = [(float(e["data"]["text"]), time.monotonic()) async for e in events if e["event"] == "delta"]
        assert len(heard) == count
        return heard[:-1]

    async def both():
        async with AsyncExitStack() as stack:
            ours, bare = [], []
            for path in [chats.new() for _ in range(CHATS)]:
                ours.append(listen(await stack.enter_async_context(chats.socket()), path, 0))
                bare.append(listen(await stack.enter_async_context(relay.socket("/relay/")), path, 1))
            return await asyncio.gather(asyncio.gather(*ours), asyncio.gather(*bare))

    def p95(side, part=slice(None)):
        return quantiles((arrived - sent for chat in side for sent, arrived in chat[part]), n=20)[-1]

    ours, bare = asyncio.run(both())
    yield ratio("A delta's delay at p95, 200 chats ÷ a bare Channels relay", p95(ours), p95(bare))
    turns = [slice(start, start + each_turn) for start in range(0, count - 1, each_turn)]
    yield "The same in each turn", ", ".join(f"{p95(ours, turn) / p95(bare, turn):.1f}" for turn in turns)
    start, end = min(chat[0][0] for chat in ours), max(chat[-1][0] for chat in bare)
    writes = sum(start < moment < end for moment in chats.stats()["writes"])
    yield "Write statements meanwhile", f"{writes} for {CHATS * (count - 1):,} deltas"
