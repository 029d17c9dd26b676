// Renders /state twice a second. Text is inserted only as text nodes, never as markup.
const refreshMs = 500;
const maxWindowSeconds = 60; // the maximum time span of the timeline
const classByState = { running: "good", idle: "faint", starting: "busy", restarting: "busy", failed: "bad" };
const stageNames = { gate: "gate", guards: "guards", queue: "queue", serve: "plugin" };

const getElement = (id) => document.getElementById(id);

function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

// A cell may truncate its text, so its tooltip has the full text.
const createCell = (text, className = "") => Object.assign(createElement("td", className, text), { title: text });
const createCountCell = (value, className = "") => createCell(value, `number ${value ? className : "faint"}`);

function formatDuration(seconds) {
  if (seconds < 0.001) return `${Math.round(seconds * 1e6)} µs`;
  if (seconds < 1) return `${(seconds * 1e3).toFixed(1)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

function formatBytes(bytes) {
  if (!bytes) return "–";
  return bytes < 2 ** 20 ? `${Math.ceil(bytes / 2 ** 10)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

function renderTable(id, items, createCells, emptyText) {
  const rows = items.map((item) => createElement("tr", "", ...createCells(item)));
  if (!rows.length) rows.push(createElement("tr", "", Object.assign(createCell(emptyText, "faint"), { colSpan: 8 })));
  getElement(id).replaceChildren(...rows);
}

const createPluginCells = (p) => [
  createCell(p.guard ? `${p.name} (guard)` : p.name),
  createCell(p.state, `dot ${classByState[p.state]}`),
  createCell(p.pid || "–", "number faint"),
  createCell(formatBytes(p.residentBytes), "number"),
  createCountCell(p.calls),
  createCountCell(p.restarts, "bad"),
];

const createConnectionCells = (c) => [
  createCell(`#${c.id}`, "faint"),
  c.name ? createCell(c.name) : createCell("no name", "faint"),
  createCell(c.version, "short"),
  createCell(c.stdio ? "stdio" : "socket"),
  createCountCell(c.openRequests),
  createCell(formatBytes(c.backlogBytes), "number"),
];

function createQueueCells(q, now) {
  const createRow = (r) =>
    createElement("div", "", createElement("span", "code", r.method), createElement("span", "faint", ` #${r.connection} · ${formatDuration(now - r.steps.at(-1).at)}`));
  const more = q.omitted ? [createElement("div", "faint", `and ${q.omitted} more`)] : [];
  return [createCell(q.key, "code"), createElement("td", "", ...q.holders.map(createRow)), createElement("td", "", ...q.waiters.map(createRow), ...more)];
}

const createServerRequestCells = (q, now) => [
  createCell(q.method, "code"),
  createCell(q.plugin),
  createCell(q.topic || "–", "code short"),
  createCell(q.connections.map((id) => `#${id}`).join(" ") || "no client yet"),
  createCell(formatDuration(now - q.startedAt), "number busy"),
];

// createStageBar renders the part of request between the times from and to, on a track that spans that range.
function createStageBar(request, end, from, to) {
  const bar = createElement("div", "bar");
  const start = Math.max(from, request.steps[0].at);
  const times = request.steps.map((step, i) => {
    const until = request.steps[i + 1]?.at ?? end;
    const part = createElement("i", step.stage);
    part.style.flexGrow = Math.max(0, until - Math.max(step.at, start)) / (end - start);
    bar.append(part);
    return `${stageNames[step.stage]} ${formatDuration(until - step.at)}`;
  });
  bar.style.width = `${(100 * (end - start)) / (to - from)}%`;
  bar.style.right = `min(100% - 3px, ${(100 * (to - end)) / (to - from)}%)`;
  return Object.assign(createElement("td", "", createElement("div", "track", end > from ? bar : "")), { title: times.join(", ") });
}

function createRequestCells(r, state, from) {
  const startedAt = r.steps[0].at;
  const end = r.finishedAt ?? state.now;
  const name = state.connections.find((c) => c.id === r.connection)?.name ?? "";
  return [
    createCell(r.method, "code"),
    createCell(`#${r.connection} ${name}`, "short"),
    createCell(r.id, "code short faint"),
    createCell(r.plugin || "–"),
    createStageBar(r, end, from, state.now),
    createStageBar(r, end, startedAt, end),
    createCell(formatDuration(end - startedAt), "number"),
    r.outcome ? createCell(r.outcome, r.outcome === "ok" ? "good" : "bad") : createCell(`in ${stageNames[r.steps.at(-1).stage]}`, "dot busy"),
  ];
}

function renderState(state) {
  const { now } = state;
  const from = Math.max(0, now - maxWindowSeconds);
  getElement("host").textContent = [
    `version ${state.version}`, `PID ${state.pid}`, `up ${formatDuration(now)}`, `${formatBytes(state.residentBytes)} resident`,
    `${state.openRequests} open, ${state.queuedRequests} queued`,
  ].join("  ·  ");
  getElement("window").textContent = `Last ${Math.ceil(now - from)} s`;
  renderTable("plugins", state.plugins, createPluginCells, "No plugin is loaded.");
  renderTable("connections", state.connections, createConnectionCells, "No client is connected.");
  renderTable("queues", state.queues, (q) => createQueueCells(q, now), "No queue is in use.");
  renderTable("serverRequests", state.serverRequests, (q) => createServerRequestCells(q, now), "No server request is open.");
  // Open requests first, then the newest.
  state.requests.sort((a, b) => !!a.outcome - !!b.outcome || b.number - a.number);
  renderTable("requests", state.requests, (r) => createRequestCells(r, state, from), "No request has been received.");
  document.querySelector("main").hidden = false;
}

const showStatus = (textContent, className) => Object.assign(getElement("status"), { textContent, className: `dot ${className}` });

// getToken moves the token from the address bar to the tab's sessionStorage.
function getToken() {
  if (location.hash) {
    sessionStorage.token = location.hash.slice(1);
    history.replaceState(null, "", location.pathname);
  }
  return sessionStorage.token ?? "";
}

let paused = false;

async function refreshPage() {
  const response = await fetch("state", { headers: { Authorization: `Bearer ${getToken()}` }, signal: AbortSignal.timeout(5000) });
  if (response.status === 401) return showStatus("Open the link that the host printed at startup: it contains the token.", "bad");
  const state = await response.json();
  if (paused) return;
  renderState(state);
  showStatus(...(state.draining ? ["draining", "busy"] : ["live", "good"]));
}

getElement("pause").addEventListener("click", ({ target }) => {
  paused = !paused;
  target.textContent = paused ? "Resume" : "Pause";
  if (paused) showStatus("paused", "faint");
});

for (;;) {
  if (!paused && !document.hidden) await refreshPage().catch(() => showStatus("The host is not responding.", "bad"));
  await new Promise((resolve) => setTimeout(resolve, refreshMs));
}
