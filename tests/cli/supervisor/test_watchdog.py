import asyncio
import socket

from streams.cli.supervisor import watchdog


def test_only_an_unbroken_run_of_misses_counts():
    script = [True, *[False] * (watchdog.MISSES - 1), True]
    probes = 0

    async def answer(reader, writer):
        nonlocal probes
        probes += 1
        if script and script.pop(0):
            writer.write(b"live")
        await reader.read()
        writer.close()

    async def watch():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            where = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            await watchdog.until_silent(where, watchdog.LIVE, 0.1)

    asyncio.run(watch())
    assert probes == 2 * watchdog.MISSES + 1


def test_a_port_that_accepts_and_never_answers_is_silent():
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        where = f"127.0.0.1:{frozen.getsockname()[1]}"
        assert asyncio.run(watchdog.until_silent(where, watchdog.LIVE, 0.01))


def test_kafka_answers_the_probe(kafka):
    assert asyncio.run(watchdog.answers(kafka, watchdog.API_VERSIONS))
