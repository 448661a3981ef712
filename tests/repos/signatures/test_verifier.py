"""Signatures that are checked ahead of their handlers, by a real process."""

import os
import signal
from dataclasses import replace

import pytest

from streams.atproto.frames import decode_frame, peek
from streams.atproto.repo.commits import SignedCommit, open_commit
from streams.repos.model.repo import REPOS
from streams.repos.signatures.preview import claims_of
from streams.repos.signatures.verifier import SignatureVerifier
from streams.runtime.api.step import Incoming
from tests.repos.stage import Stage
from tests.support.waiting import async_wait_until


class Queue:
    """Three commits of a synced repo, which have yet to be handled."""

    def __init__(self):
        self.stage = stage = Stage()
        self.did, other = stage.synced(), stage.synced()
        table = stage.cluster.table("repos")
        self.key, self.other_key = (REPOS.get(table, each).key for each in (self.did, other))
        stage.frames()
        for _ in range(3):
            stage.net.create(self.did)
        self.frames = stage.frames()
        self.commits = [open_commit(decode_frame(frame))[0] for frame in self.frames]

    def claims(self, frames=None):
        queued = [Incoming("frames", peek(f).did.encode(), f) for f in frames or self.frames]
        return claims_of(self.stage.cluster.table("repos"), queued)


@pytest.fixture
def queue():
    return Queue()


@pytest.fixture
def checked_here(monkeypatch):
    """The commits that this process has checked."""
    commits, signed_by = [], SignedCommit.signed_by
    monkeypatch.setattr(
        SignedCommit, "signed_by", lambda self, key: commits.append(self) or signed_by(self, key)
    )
    return commits


@pytest.fixture
async def verifier():
    verifier = SignatureVerifier()
    async with verifier.serving():
        yield verifier


async def answered(verifier, claims):
    verifier.ask(claims)
    await async_wait_until(lambda: verifier.has_room() and not verifier._unanswered)


def test_the_guess_is_what_the_handler_will_check(queue):
    wanted = [(queue.key, each.unsigned, each.signature) for each in queue.commits]
    assert queue.claims(queue.frames * 2) == wanted


def test_nothing_is_claimed_for_old_commits_strangers_or_junk(queue):
    stage = queue.stage
    stage.deliver(queue.frames)
    stage.net.create(stage.net.populate(1, 1)[0])
    assert queue.claims(queue.frames + stage.frames()) == []
    junk = [Incoming("frames", b"\xff", queue.frames[0]), Incoming("frames", None, None)]
    assert claims_of(stage.cluster.table("repos"), junk) == []


async def test_what_the_process_vouches_for_is_not_checked_again(queue, verifier, checked_here):
    await answered(verifier, queue.claims())
    assert all(verifier.is_signed(commit, queue.key) for commit in queue.commits)
    assert checked_here == []


async def test_it_vouches_for_no_other_key_message_or_signature(queue, verifier):
    first, second, _ = queue.commits
    forged = replace(first, signature=second.signature)
    bad = [(queue.key, forged.unsigned, forged.signature), ("not a key", b"", b"")]
    await answered(verifier, bad + queue.claims())
    assert not verifier.is_signed(forged, queue.key)
    assert not verifier.is_signed(first, queue.other_key)
    assert verifier.is_signed(first, queue.key)


async def test_a_frozen_process_holds_nothing_up(queue, verifier, checked_here):
    await answered(verifier, queue.claims()[:1])
    os.kill(verifier.process.pid, signal.SIGSTOP)
    verifier.ask(queue.claims()[1:] * 5000)
    assert not verifier.has_room()
    assert verifier.is_signed(queue.commits[1], queue.key)
    assert checked_here == [queue.commits[1]]


async def test_a_process_that_dies_is_reported_and_rested(queue, verifier, caplog):
    await answered(verifier, queue.claims()[:1])
    verifier.process.kill()
    verifier.process.wait()
    verifier.ask(queue.claims())
    assert verifier.is_signed(queue.commits[1], queue.key)
    assert "checked on one core" in caplog.text
    assert (verifier.process, verifier.has_room()) == (None, False)


async def test_an_idle_process_is_ended(queue):
    verifier = SignatureVerifier(idle_seconds=0.01)
    assert not verifier.has_room()
    async with verifier.serving():
        verifier.ask(queue.claims())
        process = verifier.process
        await async_wait_until(lambda: process.returncode is not None)
        assert verifier.has_room()
