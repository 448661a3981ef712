"""A whole instance in signal mode, watched from the simulator's side and through its own API."""

NOTE = "com.example.note"
WANTED = {f"{NOTE}/a": {"text": "a"}}


class Crawl:
    def __init__(self, sim, names):
        self.net = sim.network
        self.pds = dict(zip(names, self.net.pdses, strict=True))
        self.app = None

    def hidden(self, pds, count=1):
        """Accounts that only a listing of their PDS can bring to light."""
        pds = self.pds[pds]
        return [
            self.net.create_account(pds=pds, records=WANTED, listed=False) for _ in range(count)
        ]

    def repo(self, did):
        answer = self.app.http.get(f"/admin/why/{did}")
        return answer.json()["repo"] if answer.is_success else {"state": None}

    def wait_for_state(self, state, *dids):
        self.app.wait_for(lambda: all(self.repo(did)["state"] == state for did in dids), what=state)

    def host(self, pds):
        answer = self.app.http.get("/admin/hosts")
        hosts = answer.json()["items"] if answer.is_success else []
        return next((each for each in hosts if each["host"] == self.pds[pds].url), {"state": None})

    def wait_for_host(self, pds, state):
        self.app.wait_for(lambda: self.host(pds)["state"] == state, what=f"{pds} to be {state}")

    def wait_for_passes(self, count, *hosts):
        def starts(host):
            pages = self.net.requests("listRepos", host=host)
            return sum("cursor" not in request.params for request in pages)

        before = {host: starts(host) for host in hosts}
        self.app.wait_for(lambda: all(starts(host) > before[host] + count for host in hosts))

    def synced(self, dids):
        self.app.wait_for(lambda: set(dids) <= set(self.app.fold().synced), what="their history")
        fold = self.app.fold()
        for did in dids:
            assert fold.records[did] == self.net.truth(did).records
        assert fold.violations == []
