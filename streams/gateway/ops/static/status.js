"use strict";
// Handles, errors and host names come from the network: they are only ever added as text nodes.

const REFRESH_MS = 2000;
const UNKNOWN = "Not known while a role is away.";
const MODES = {
  manual: "Repos added by hand",
  signal: "Repos that have",
  full: "Every repo",
  index: "The collection index of every repo",
};
const SEVERITIES = {
  active: "good", connected: "good",
  desynchronized: "warn", paused: "warn", waiting: "warn", refusing: "warn",
  banned: "bad", failed: "bad", refused: "bad",
};
const STATES = [
  "active", "syncing", "pending", "discovered", "desynchronized", "failed",
  "no-signal", "excluded", "untracked",
];

const byId = (id) => document.getElementById(id);
const setText = (id, text) => { byId(id).textContent = text; };
const number = (n) => (n == null ? "–" : Math.round(n).toLocaleString("en"));
const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const joined = (parts) => parts.filter(Boolean).join(" · ");

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function duration(seconds) {
  if (seconds < 1) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${(seconds / 3600).toFixed(1)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

let serverTime = Date.now() / 1000;
const ago = (time) => `${duration(Math.max(1, serverTime - time))} ago`;
const due = (time) => (time > serverTime + 1 ? `in ${duration(time - serverTime)}` : "now");

async function get(path) {
  // Not relative to the document's own URL: fetch refuses one that holds a password.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(15000) });
  const body = await response.json();
  if (!response.ok) throw new Error(body.message);
  return body;
}

function tableRow(name, value, severity) {
  return element("tr", "", element("td", severity, name), element("td", "", value));
}

function showRows(id, items, empty, describe) {
  const rows = (items ?? []).map((item) => {
    const [name, details] = describe(item);
    return element("li", "",
      element("span", "", name),
      element("span", `badge ${SEVERITIES[item.state] ?? "quiet"}`, item.state),
      element("p", "quiet", joined(details)));
  });
  byId(id).replaceChildren(...(rows.length ? rows : [element("li", "quiet", items ? empty : UNKNOWN)]));
}

function showHealth(text, severity, problems) {
  setText("verdict", text);
  byId("verdict").className = `badge ${severity}`;
  byId("problems").replaceChildren(...problems.map((problem) => element("li", "", problem)));
  byId("problems").hidden = !problems.length;
}

function showScope(config) {
  if (!config) return setText("scope", "");
  const records = config.collections.join(", ") || "all collections";
  setText("scope", joined([
    `${MODES[config.mode]} ${config.signals.join(" or ")}`.trim(),
    config.mode !== "index" && records,
  ]));
}

function showChart(history) {
  if (history.length < 2) return setText("peak", "Gathering the first readings.");
  const first = history[0].at;
  const span = history.at(-1).at - first;
  const peak = Math.max(...history.map((sample) => sample.events_per_second));
  const points = history.map(({ at, events_per_second: rate }) =>
    `${(600 * (at - first)) / span},${99 - (96 * rate) / (peak || 1)}`).join(" ");
  byId("line").setAttribute("points", points);
  byId("area").setAttribute("points", `0,100 ${points} 600,100`);
  setText("peak", peak ? `Events a second, with a peak of ${number(Math.ceil(peak))}.` : "No events lately.");
  setText("since", ago(first));
}

function showBackfill(backfill, repos) {
  byId("states").replaceChildren(...STATES.filter((state) => repos?.states[state]).map(
    (state) => tableRow(state, number(repos.states[state]), SEVERITIES[state])));
  if (!backfill) return setText("backfill", UNKNOWN);
  const { done, remaining, listing, eta_seconds: eta } = backfill;
  const total = done + remaining;
  byId("progress").value = total ? done / total : 0;
  setText("backfill", joined([
    total ? `${number(done)} of ${plural(total, "repo")}` : "No repos yet",
    eta != null && `about ${duration(Math.max(1, eta))} left`,
    remaining && eta == null && "no estimate yet",
    listing ? "still looking for more" : total && !remaining && "complete",
  ]));
}

function showDelivery({ mode, sockets, unacked, backlog }) {
  setText("delivery", joined([
    mode === "webhook" ? "To the webhook" : `${plural(sockets, "socket")} on /channel`,
    unacked && `${number(unacked)} without an ack`,
    backlog && `about ${plural(backlog, "event")} waiting`,
  ]));
}

function show(status) {
  serverTime = status.at;
  const paused = status.config?.paused ?? [];
  if (status.problems.length) showHealth("Needs attention", "bad", status.problems);
  else if (paused.length) showHealth(`Paused: ${paused.join(", ")}`, "warn", []);
  else showHealth("Working", "good", []);
  const lags = (status.sources ?? []).map((each) => each.lag_seconds).filter((lag) => lag != null);
  setText("lag", lags.length ? duration(Math.max(...lags)) : "–");
  setText("rate", number(status.events_per_second));
  setText("tracked", number(status.repos?.tracked));
  setText("records", number(status.repos?.records));
  setText("version", `Standpipe ${status.version}`);
  showScope(status.config);
  showChart(status.history);
  showBackfill(status.backfill, status.repos);
  showDelivery(status.delivery);
  showRows("sources", status.sources, "None is configured.", (source) => [source.source, [
    source.kind !== "unknown" && source.kind,
    source.cursor != null && `cursor ${number(source.cursor)}`,
    source.lag_seconds != null && `lag ${duration(source.lag_seconds)}`,
    source.state !== "connected" && source.last_error,
    source.next_attempt && `next attempt ${due(source.next_attempt)}`,
  ]]);
  showRows("hosts", status.troubled_hosts, "None.", (host) => [host.host, [
    host.reason,
    host.until && `next attempt ${due(host.until)}`,
    host.jobs && `${plural(host.jobs, "job")} waiting`,
  ]]);
}

async function refresh() {
  if (!document.hidden) {
    try {
      show(await get("admin/status"));
      document.body.classList.remove("stale");
    } catch (error) {
      document.body.classList.add("stale");
      showHealth("Not answering", "bad", [`The gateway does not answer: ${error.message}`]);
    }
  }
  setTimeout(refresh, REFRESH_MS);
}

function explanation({ summary, repo, host, dead_letters: letters }) {
  const facts = [
    ["DID", repo.did],
    ["Handle", repo.handle],
    ["State", repo.state],
    ["PDS", joined([repo.pds, host?.until && `tried again ${due(host.until)}`])],
    ["Records", joined([number(repo.records), repo.rev && `rev ${repo.rev}`])],
    ["Held commits", repo.held && number(repo.held)],
    ["Last error", repo.error],
    ["Next attempt", repo.next_attempt && due(repo.next_attempt)],
    ...letters.map((each) => [ago(each.at), `dead letter ${each.id}, ${each.reason}: ${each.detail}`]),
    ...[...repo.transitions].reverse().map((each) => [ago(each.at), joined([each.state, each.why])]),
  ];
  const rows = facts.filter(([, value]) => value).map(([name, value]) => tableRow(name, value));
  return [element("p", "", summary), element("table", "", ...rows)];
}

let requests = 0;
byId("ask").addEventListener("submit", async (event) => {
  event.preventDefault();
  const request = ++requests;
  const answer = await get(`admin/why/${encodeURIComponent(byId("subject").value.trim())}`)
    .then(explanation, (error) => [element("p", "warn", error.message)]);
  if (request === requests) byId("answer").replaceChildren(...answer);
});

refresh();
