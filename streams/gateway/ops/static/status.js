"use strict";
// Handles, errors and host names come from the network: they are only ever added as text nodes.

const REFRESH_MS = 2000;
const FAILURES_MS = 15000;
const NOTICE_MS = 8000;
const ACTIVITIES = ["crawl", "backfill", "firehose"];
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
const VERDICTS = { "in-topic": "good", refused: "bad", "filtered-out": "warn", unknown: "warn" };
const DATABASE_STATES = {
  "up-to-date": "good", "catching-up": "quiet", starting: "quiet", refilling: "warn", validating: "warn",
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

async function request(path, sent) {
  // Not relative to the document's own URL: fetch refuses one that holds a password.
  const url = new URL(path, location.origin + location.pathname);
  const post = sent && { method: "POST", body: JSON.stringify(sent) };
  const response = await fetch(url, { signal: AbortSignal.timeout(sent ? 120000 : 15000), ...post });
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.message), { status: response.status });
  return body;
}

// What stands between backticks is a command.
const prose = (text) => text.split("`").map((part, n) => (n % 2 ? element("code", "", part) : part));

// Elements whose content is the same stay, or a refresh would take the focus and swallow clicks.
function fill(id, children) {
  const parent = byId(id);
  children.forEach((child, n) => {
    const old = parent.children[n];
    if (!old) return parent.append(child);
    const details = child.querySelector("details");
    if (details) details.open = Boolean(old.querySelector("details[open]"));
    if (old.isEqualNode(child)) return;
    if (!child.dataset.name || old.dataset.name !== child.dataset.name) return old.replaceWith(child);
    [...child.children].forEach((part, m) => {
      if (!old.children[m]) old.append(part);
      else if (!old.children[m].isEqualNode(part)) old.children[m].replaceWith(part);
    });
  });
  while (parent.children.length > children.length) parent.lastChild.remove();
}

let noticeTimer;
function notify(text, severity) {
  Object.assign(byId("notice"), { textContent: text, className: severity, hidden: false });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => { byId("notice").hidden = true; }, NOTICE_MS);
}

function confirmed(question, verb) {
  const dialog = byId("confirm");
  setText("question", question);
  setText("yes", verb);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

// Each takes what it concerns, and gives a sentence on what it has done.
const ACTIONS = {
  async pause(activity) {
    await request("admin/pause", { activities: [activity] });
    return `Paused the ${activity}.`;
  },
  async resume(activity) {
    await request("admin/resume", { activities: [activity] });
    return `Resumed the ${activity}.`;
  },
  async unban(host) {
    await request("admin/hosts/unban", { host });
    return `Lifted any ban of ${host}.`;
  },
  async add(account) {
    const { did } = await request("admin/resolve", { subject: account });
    await request("admin/repos/add", { dids: [did] });
    return `Added ${did}.`;
  },
  async resync(did) {
    await request("admin/resync", { dids: [did] });
    return `Queued a resync of ${did}.`;
  },
  async resyncFailed(cause) {
    const dids = [];
    for (let cursor = ""; cursor !== null && dids.length < 10000;) {
      const page = await request(`admin/repos?state=failed&limit=1000&cursor=${cursor}`);
      dids.push(...page.items.filter((repo) => repo.cause === cause).map((repo) => repo.did));
      cursor = page.cursor;
    }
    await request("admin/resync", { dids });
    return `Queued a resync of ${plural(dids.length, "repo")}.`;
  },
  async redrive(reason) {
    const { resent, resynced, skipped } = await request("admin/dead-letters/redrive", { reason });
    return `Resent ${plural(resent, "input")}, resynced ${plural(resynced, "repo")} `
      + `and skipped ${plural(skipped, "letter")}. The letters stay listed.`;
  },
  async purge(did) {
    const question = `Stop tracking ${did}, and delete its records from the topic? `
      + "Every consumer gets a delete for each.";
    if (!await confirmed(question, "Delete the records")) return "";
    await request("admin/repos/remove", { dids: [did], purge: true });
    return `Removed ${did}; its records are being deleted from the topic.`;
  },
  async why(subject) {
    byId("subject").value = subject;
    await explain();
    byId("ask").scrollIntoView();
    return "";
  },
};

async function act(action, subject) {
  try {
    const done = await ACTIONS[action](subject);
    if (done) notify(done, "good");
  } catch (error) {
    notify(error.message, "bad");
  }
  failuresDue = 0;
}

function button(label, action, subject, className = "plain") {
  const made = element("button", className, label);
  Object.assign(made.dataset, { action, subject });
  return made;
}

const actions = (...buttons) => element("p", "actions", ...buttons.filter(Boolean));
const badge = (text, severity) => element("span", `badge ${severity ?? "quiet"}`, text);

function tableRow(name, value, severity) {
  return element("tr", "", element("td", severity, name), element("td", "", value));
}

function row(name, beside, ...below) {
  const made = element("li", "", element("span", "", ...prose(name)), beside, ...below);
  made.dataset.name = name;
  return made;
}

function showRows(id, items, empty, describe) {
  fill(id, items?.length ? items.map(describe) : [element("li", "quiet", items ? empty : UNKNOWN)]);
}

function showHealth(text, severity, problems) {
  setText("verdict", text);
  byId("verdict").className = `badge ${severity}`;
  document.title = problems.length ? `${text} · Standpipe` : "Standpipe";
  fill("problems", problems.map(({ message, since, remedy }) => row(
    message,
    element("span", "quiet", since ? `since ${ago(since)}` : ""),
    element("p", "", ...prose(remedy)))));
  byId("problems").hidden = !problems.length;
}

function showScope(config) {
  fill("ways", Object.entries(config?.ways ?? {}).map(([name, way]) => tableRow(name, way)));
  fill("pauses", (config ? ACTIVITIES : []).map((activity) => (config.paused.includes(activity)
    ? button(`Resume ${activity}`, "resume", activity)
    : button(`Pause ${activity}`, "pause", activity))));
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
  const { synced, waiting, failed, remaining, listing, eta_seconds: eta } = backfill;
  const total = synced + waiting + failed;
  for (const part of ["synced", "waiting", "failed"]) byId(part).style.flexGrow = backfill[part];
  setText("backfill", joined([
    total ? `${number(synced)} of ${plural(total, "repo")} synced` : "No repos yet",
    waiting && `${number(waiting)} waiting`,
    failed && `${number(failed)} failed`,
    eta != null && `about ${duration(Math.max(1, eta))} left`,
    remaining && eta == null && "no estimate yet",
    listing ? "still looking for more" : total && synced === total && "complete",
  ]));
}

function showDelivery({ mode, sockets, unacked, backlog }) {
  setText("delivery", joined([
    mode === "webhook" ? "To the webhook" : `${plural(sockets, "socket")} on /channel`,
    unacked && `${number(unacked)} without an ack`,
    backlog && `about ${plural(backlog, "event")} waiting`,
  ]));
}

function showDatabase(database) {
  byId("database-part").hidden = !database;
  if (!database) return;
  const { name, state, lag_events: events } = database;
  fill("database", [row(
    name,
    badge(state.replaceAll("-", " "), DATABASE_STATES[state] ?? "bad"),
    element("p", "quiet", events ? `About ${plural(events, "event")} to write` : ""))]);
}

function showGroups(groups) {
  showRows("groups", groups?.items, "None has read the topic yet.", (group) => {
    const { lag_events: events, lag_seconds: seconds, tombstone_life_used: used } = group;
    return row(group.group,
      events ? badge(`${duration(seconds)} behind`, used >= 0.5 ? "bad" : "quiet") : badge("up to date", "good"),
      element("p", "quiet", events ? `About ${plural(events, "event")} to read` : ""));
  });
  const more = groups && groups.total - groups.items.length;
  setText("groups-note", joined([more && `And ${number(more)} more`, groups?.note]));
}

async function showFailures(id, path, action, label, example) {
  const found = await request(`admin/failures/${path}`).catch(() => null);
  showRows(id, found?.groups, "None.", (group) => row(
    group.title,
    badge(`${number(group.count)}${found.complete ? "" : "+"}`, id === "failures" ? "bad" : "warn"),
    element("p", "quiet", ...prose(group.remedy)),
    element("details", "", element("summary", "", "Examples"),
      ...group.examples.map((each) => element("p", "", ...example(each)))),
    actions(button(label, action, group.cause))));
}

const named = (name, subject) => (subject.startsWith("did:") ? button(name, "why", subject, "link") : name);
const failedRepo = ({ did, handle, error }) =>
  [named(handle && handle !== "handle.invalid" ? handle : did, did), `: ${error}`];
const deadLetter = ({ subject, at, detail }) =>
  [`${new Date(at * 1000).toLocaleString()}, `, named(subject, subject), `: ${detail}`];

let failuresDue = 0;
let failedBefore;
function refreshFailures(failed) {
  if (Date.now() < failuresDue && failed === failedBefore) return;
  [failuresDue, failedBefore] = [Date.now() + FAILURES_MS, failed];
  showFailures("failures", "repos", "resyncFailed", "Resync these", failedRepo);
  showFailures("letters", "dead-letters", "redrive", "Redrive these", deadLetter);
}

function show(status) {
  serverTime = status.at;
  const problems = status.problem_details.map((each, n) => ({ ...each, message: status.problems[n] }));
  if (!problems.length) showHealth("Working", "good", []);
  else if (problems.every(({ kind }) => kind === "paused")) showHealth("Paused", "warn", problems);
  else showHealth("Needs attention", "bad", problems);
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
  showDatabase(status.database);
  showGroups(status.consumer_groups);
  showRows("sources", status.sources, "None is configured.", (source) => row(
    source.source,
    badge(source.state, SEVERITIES[source.state]),
    element("p", "quiet", joined([
      source.kind !== "unknown" && source.kind,
      source.cursor != null && `cursor ${number(source.cursor)}`,
      source.lag_seconds != null && `lag ${duration(source.lag_seconds)}`,
      source.state !== "connected" && source.last_error,
      source.next_attempt && `next attempt ${due(source.next_attempt)}`,
    ]))));
  showRows("hosts", status.troubled_hosts, "None.", (host) => row(
    host.host,
    badge(host.state, SEVERITIES[host.state]),
    element("p", "quiet", joined([
      host.reason,
      host.until && `next attempt ${due(host.until)}`,
      host.jobs && `${plural(host.jobs, "job")} waiting`,
    ])),
    element("p", "", host.remedy),
    actions(host.state !== "paused" && button("Unban", "unban", host.host))));
  refreshFailures(status.backfill?.failed);
}

async function refresh() {
  if (!document.hidden) {
    try {
      show(await request("admin/status"));
      document.body.classList.remove("stale");
    } catch (error) {
      document.body.classList.add("stale");
      showHealth("Not answering", "bad", [{
        message: `The gateway does not answer: ${error.message}`,
        remedy: "Check that Standpipe runs. The figures below are old.",
      }]);
    }
  }
  setTimeout(refresh, REFRESH_MS);
}

function explanation({ summary, record, repo, host, dead_letters: letters }) {
  const facts = [
    ["Record", record?.uri],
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
  return [
    ...(record ? [element("p", "", badge(record.verdict.replaceAll("-", " "), VERDICTS[record.verdict]))] : []),
    element("p", "", ...prose(summary)),
    actions(
      repo.tracked ? button("Resync", "resync", repo.did) : button("Add", "add", repo.did),
      repo.records && button("Remove and delete its records", "purge", repo.did)),
    element("table", "facts", ...rows),
  ];
}

let questions = 0;
async function explain() {
  const [question, subject] = [++questions, byId("subject").value.trim()];
  const answer = await request(`admin/why/${encodeURIComponent(subject)}`).then(explanation, (error) => [
    element("p", "warn", ...prose(error.message)),
    actions(error.status === 404 && button("Add this repo", "add", subject)),
  ]);
  if (question === questions) byId("answer").replaceChildren(...answer);
}

byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  explain();
});
byId("add").addEventListener("submit", (event) => {
  event.preventDefault();
  act("add", byId("account").value.trim());
});
byId("yes").addEventListener("click", () => byId("confirm").close("yes"));
byId("no").addEventListener("click", () => byId("confirm").close());
document.addEventListener("click", async ({ target }) => {
  if (!target.dataset.action) return;
  target.disabled = true;
  await act(target.dataset.action, target.dataset.subject);
  target.disabled = false;
});

refresh();
