"""The whole path as on the real network: names, certificates and `wss`."""

import asyncio
from types import SimpleNamespace

from streams.broker.ports import free_port
from streams.simulator.network import Network
from tests.e2e.private_internet import private_internet
from tests.support.instance import Instance


async def test_repos_and_handles_are_found_over_tls_and_dns(tmp_path, kafka, prefix):
    net = Network(seed=3)
    by_txt = net.create_account(handle="txt.elsewhere.test", records=5)
    by_https = net.create_account(handle="site.sim.test", records=5)
    web = net.create_account(method="web", records=5)
    # Its site is served, under a certificate for other names.
    uncertified = net.create_account(handle="site.elsewhere.test", records=5)
    sites = ("site.sim.test", "site.elsewhere.test", web.removeprefix("did:web:"))
    records = {(name, "A"): "127.0.0.1" for name in sites}
    records["_atproto.txt.elsewhere.test", "TXT"] = f'"did={by_txt}"'

    def handles(app):
        events = (each["identity"] for each in app.events() if each["type"] == "identity")
        return {each["did"]: each["handle"] for each in events}

    def run(variables):
        simulator = SimpleNamespace(network=net)
        wanted = ["txt.elsewhere.test", "site.sim.test", web, uncertified]
        settings = {"handle_resolver": None, "did": wanted, "plc_export": True}
        # Neither the names in `no_proxy` nor our own processes may be sought through this one.
        variables |= dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{free_port()}")
        with Instance(tmp_path, kafka, prefix, simulator, env=variables, **settings) as app:
            app.wait_for_truth(handles=False)
            app.wait_for(lambda: net.relay.subscribers and net.plc.subscribers, what="both streams")
            net.write_odd_numbers(web)
            net.create(by_txt)
            app.wait_for_truth(handles=False)
            live = {e["record"]["did"] for e in app.events() if e.get("record", {}).get("live")}
            assert live == {web, by_txt}

            app.wait_for(lambda: len(handles(app)) == 4, what="the handles")
            assert handles(app) == {
                by_txt: "txt.elsewhere.test",
                by_https: "site.sim.test",
                web: net.truth(web).handle,
                uncertified: "handle.invalid",
            }

            assert web in app.cli("why", web).stdout

            net.create_account()
            copied = "standpipe_plc_operations_total"
            app.wait_for(lambda: app.metric(copied) == 4, what="an operation from the stream")

    async with private_internet(net, tmp_path, records) as (variables, names):
        await asyncio.to_thread(run, variables)
    assert ("txt.elsewhere.test", "A") not in names.asked
    assert ("site.elsewhere.test", "A") in names.asked
    assert all(name.endswith(".test") for name, _ in names.asked)
