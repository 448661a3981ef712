"""Workers on real Kafka that die, freeze, lose their disks, come and go."""

import signal

import pytest
from confluent_kafka import TopicPartition

from tests.runtime.fleet import KEYS, Fleet
from tests.support.kafka import admin, delete_topics, read_topic
from tests.support.waiting import wait_until


@pytest.mark.slow
def test_kills_a_wiped_disk_and_a_freeze_under_load_lose_and_repeat_nothing(
    kafka, prefix, tmp_path
):
    with Fleet(tmp_path, kafka, prefix, session_timeout=3) as fleet:
        with fleet.load():
            first, second = fleet.start(member_id="first"), fleet.start(member_id="second")
            first.wait_to_hold(1, standby=1)
            second.wait_to_hold(1, standby=1)
            for wipe in (False, True):
                fleet.wait_for_progress()
                first.kill()
                if wipe:
                    first.wipe()
                first.start().wait_to_hold(1, standby=1)
            fleet.wait_for_progress()
            second.process.send_signal(signal.SIGSTOP)
            first.wait_to_hold(2)
            fleet.wait_for_progress()
            second.process.send_signal(signal.SIGCONT)
            first.wait_to_hold(1, standby=1)
            second.wait_to_hold(1, standby=1)
            fleet.wait_for_progress()
        fleet.assert_exact()


@pytest.mark.slow
def test_a_lone_worker_that_wakes_after_it_was_replaced_writes_nothing(kafka, prefix, tmp_path):
    with Fleet(tmp_path, kafka, prefix, session_timeout=3) as fleet:
        with fleet.load():
            first = fleet.start()
            first.wait_to_hold(2)
            fleet.wait_for_progress()
            first.process.send_signal(signal.SIGSTOP)
            second = fleet.start()
            second.wait_to_hold(2)
            fleet.wait_for_progress()
            first.process.send_signal(signal.SIGCONT)
            first.wait_to_hold(1, standby=1)
            fleet.wait_for_progress()
            second.stop()
            first.wait_to_hold(2)
        fleet.assert_exact()


@pytest.mark.slow
def test_a_standby_takes_over_from_a_killed_worker_without_a_cold_restore(kafka, prefix, tmp_path):
    with Fleet(tmp_path, kafka, prefix, partitions=1, session_timeout=3) as fleet:
        owner = fleet.start(session_timeout=6).wait_ready()
        fleet.feed(2000)
        fleet.assert_exact()
        standby = fleet.start()
        standby.wait_to_hold(0, standby=1)
        logged = len(read_topic(kafka, prefix + "repos-state-changelog"))
        wait_until(lambda: standby.metric("restored_records_total") >= logged)
        owner.kill()
        standby.wait_to_hold(1)
        assert standby.metric("restored_records_total") - logged < len(KEYS)
        fleet.feed(100)
        fleet.assert_exact()


def test_a_clean_stop_hands_over_and_a_static_restart_moves_nothing(kafka, prefix, tmp_path):
    # No session can time out within this test, so only leaving the group moves a partition.
    with Fleet(tmp_path, kafka, prefix, session_timeout=280) as fleet:
        with fleet.load():
            static, passing = fleet.start(member_id="static"), fleet.start()
            static.wait_to_hold(1, standby=1)
            passing.wait_to_hold(1, standby=1)
            before = passing.log()
            assert static.stop() == 0
            static.start().wait_to_hold(1, standby=1)
            assert passing.log() == before
            assert passing.stop() == 0
            static.wait_to_hold(2)
        fleet.assert_exact()


def test_messages_removed_before_they_were_read_are_counted_and_start_a_sweep(
    kafka, prefix, tmp_path
):
    with Fleet(tmp_path, kafka, prefix, partitions=1) as fleet:
        fleet.send("frames", [(key, b"removed") for key in KEYS])
        client = admin(kafka)
        for removal in client.delete_records([TopicPartition(prefix + "frames", 0, 40)]).values():
            removal.result(60)
        fleet.feed(100)
        worker = fleet.start()
        fleet.assert_exact()
        orders = fleet.reader("hosts-commands").wait_for(bool)
        assert [(each.json()["type"], each.json()["reason"]) for each in orders] == [
            ("sweep", "overtaken")
        ]
        wait_until(lambda: worker.metric("overtaken_total", topic="frames") == 1)


def test_a_table_from_topics_that_were_made_anew_is_not_trusted(kafka, prefix, tmp_path):
    with Fleet(tmp_path / "old", kafka, prefix, partitions=1) as old:
        stale = old.start().wait_ready()
        old.feed(100)
        old.assert_exact()
        assert stale.stop() == 0
    delete_topics(kafka, prefix)
    client = admin(kafka)
    wait_until(lambda: not any(t.startswith(prefix) for t in client.list_topics().topics))
    with Fleet(tmp_path / "new", kafka, prefix, partitions=1) as new:
        new.feed(100)
        worker = new.start(data_dir=stale.folder)
        new.assert_exact()
        assert "Restoring the table of repos partition 0 from the start" in worker.log()


@pytest.mark.slow
def test_a_worker_outlives_its_broker_and_says_so_once(own_broker, tmp_path):
    with Fleet(tmp_path, own_broker.bootstrap, "away.") as fleet:
        with fleet.load():
            worker = fleet.start().wait_ready()
            fleet.wait_for_progress()
            own_broker.kill()
            wait_until(lambda: worker.probe("/ready") == 503)
            assert worker.probe("/live") == 200
            own_broker.start()
            worker.wait_ready()
        fleet.assert_exact()
        assert worker.log().count("broker is away") == 1
        assert "Traceback" not in worker.log()
        own_broker.kill()
        assert worker.stop() == 0


@pytest.mark.slow
def test_a_compacted_changelog_restores_the_same_state(own_broker, tmp_path):
    changelog = "repos-state-changelog"
    eager = f"{changelog}:segment.ms=200,{changelog}:min.cleanable.dirty.ratio=0.01"
    with Fleet(tmp_path, own_broker.bootstrap, "c.", partitions=1, topic_config=eager) as fleet:
        worker = fleet.start(member_id="only").wait_ready()
        fleet.send("frames", [fleet.expect(b"forgotten", b"1")])
        fleet.wait_for_progress()
        fleet.send("repos-commands", [(b"forgotten", b"forget")])
        with fleet.load():
            for _ in range(3):
                fleet.wait_for_progress()
                worker.kill()  # most likely within a transaction, which is then aborted
                worker.start().wait_ready()

            def compacted():
                kept = read_topic(own_broker.bootstrap, f"c.{changelog}")
                return [r.value for r in kept if r.key == b"chain/forgotten"] == [None]

            wait_until(compacted, 120)
            worker.kill()
            worker.wipe()
            worker.start().wait_ready()
        fleet.assert_exact()
        wait_until(lambda: worker.metric("records") == len(fleet.reader("events").read()))
