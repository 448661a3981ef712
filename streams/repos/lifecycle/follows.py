"""Tells `firehose` whom this partition tracks, so that it can drop the frames of all others."""

from streams.messages import Follow, Following, Priority
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.runtime.api.config import config_of
from streams.views.repos import State

TOPIC = "firehose-commands"


def tell_firehose(txn: RepoTxn) -> None:
    """A repo has begun or ceased to be tracked."""
    step, repo = txn.step, txn.repo
    if not config_of(step).follows_by_did:
        repo.await_following(())
        return
    follow = Follow(dids=[repo.did], wanted=repo.tracked, confirm=repo.tracked)
    step.broadcast(TOPIC, follow.encode())
    if repo.tracked:
        # The latest are enough to tell that an answer is missing, should one be lost for good.
        partitions = range(step.partitions[TOPIC])
        repo.await_following((*repo.unfollowed, *partitions)[-4 * len(partitions) :])


def on_following(txn: RepoTxn, answer: Following) -> None:
    repo = txn.repo
    repo.followed_by(answer.partition)
    if repo.tracked and repo.state is not State.PENDING and not txn.by_chain_alone:
        txn.check(Priority.BULK)  # its backfill could not wait, and a frame may have been dropped
