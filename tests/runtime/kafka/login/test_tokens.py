"""When a token is replaced, and what happens while none can be had."""

import asyncio
import threading

import pytest

from streams.runtime.errors import BrokerUnreachable
from streams.runtime.kafka.login import tokens
from streams.runtime.kafka.login.issuers import BearerToken


class Counting:
    """An issuer of the tokens "1", "2" and so on, with a clock of its own."""

    def __init__(self):
        self.now, self.asked, self.down = 1000.0, 0, False
        self.answering = threading.Event()
        self.answering.set()
        self.supply = tokens.TokenSupply(self, {}, lambda: self.now)

    def issue(self):
        self.asked += 1
        self.answering.wait(60)
        if self.down:
            raise BrokerUnreachable("It is down.")
        return BearerToken(str(self.asked), 100)

    def refusal(self):
        return "the token"

    async def token_after(self, seconds):
        self.now += seconds
        return await self.supply.token()


@pytest.fixture
def issuer(monkeypatch):
    monkeypatch.setattr(tokens, "_BRIEF_WAIT", 30)
    return Counting()


async def test_all_threads_share_a_token_until_half_its_life_is_gone(issuer):
    others = (asyncio.to_thread(asyncio.run, issuer.supply.token()) for _ in range(4))
    assert await asyncio.gather(issuer.supply.token(), *others) == ["1"] * 5
    assert [await issuer.token_after(seconds) for seconds in (49, 2, 49)] == ["1", "2", "2"]


async def test_the_old_token_serves_to_its_end_and_the_outage_is_logged_once(issuer, caplog):
    await issuer.supply.token()
    issuer.supply.accepted()
    issuer.down = True
    assert [await issuer.token_after(seconds) for seconds in (60, 0.5, 1)] == ["1"] * 3
    assert issuer.asked == 3, "a failure stands for a second"
    assert str(issuer.supply.trouble) == "It is down."
    with pytest.raises(tokens.NoLogin, match="It is down"):
        await issuer.token_after(40)
    assert caplog.messages == ["It is down."]
    issuer.down = False
    assert (await issuer.token_after(1), issuer.supply.trouble) == ("5", None)


async def test_a_token_server_that_hangs_holds_up_nobody_who_has_a_token(issuer, monkeypatch):
    await issuer.supply.token()
    monkeypatch.setattr(tokens, "_BRIEF_WAIT", 0.01)
    issuer.answering.clear()
    assert await issuer.token_after(60) == "1"
    issuer.answering.set()
    assert await issuer.token_after(41) == "2"


async def test_a_token_that_a_broker_refuses_is_replaced(issuer):
    await issuer.supply.token()
    with pytest.raises(tokens.NoLogin, match="at kafka:9092 answered no to the token"):
        issuer.supply.refused("kafka:9092", "no")
    assert await issuer.token_after(1) == "2"
    assert issuer.supply.trouble
    issuer.supply.accepted()
    assert not issuer.supply.trouble
