// The Label page: it leases rows, takes answers by keyboard or mouse, and saves them.

const byId = (id) => document.getElementById(id);
const RENEW_EVERY = 60_000; // milliseconds, while someone is at work
const SECOND_DIGIT = 600; // milliseconds to wait after 1, where 10 is a level too

async function post(path, body, options) {
  const headers = { "Content-Type": "application/json" };
  const request = { method: "POST", headers, body: JSON.stringify(body), ...options };
  const reply = await fetch(path, request).catch(() => {
    throw new Error("Venire does not answer.");
  });
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server answered ${reply.status}.`);
}

async function fragment(path, body) {
  const html = await (await post(path, body)).text();
  return [...new DOMParser().parseFromString(html, "text/html").body.children];
}

function label(labelling) {
  const { evaluator, metric, person } = labelling.dataset;
  const second = "second" in labelling.dataset;
  const holder = crypto.getRandomValues(new BigUint64Array(2)).join("");
  const about = { evaluator, holder, person, second };
  const note = byId("note") ?? { value: "" };
  const buttons = [...labelling.querySelectorAll("button[data-key]")];
  const keyOf = (row) => JSON.parse(row.dataset.row);
  const past = []; // each row with the label that it got, unless it was skipped
  let waiting = []; // the first is on show

  // Leases. Rows for a second opinion have none.

  const release = (body) => post("./label-return", body, { keepalive: true }).catch(() => {});
  let renewedAt = Date.now();

  async function renew() {
    renewedAt = Date.now();
    return new Set((await (await post("./label-renew", about)).json()).map(JSON.stringify));
  }

  async function fetchRows() {
    if (!second) {
      const held = await renew();
      const stays = (row) => "undone" in row.dataset || row.parentNode === byId("row");
      waiting = waiting.filter((row) => stays(row) || held.has(JSON.stringify(keyOf(row))));
    }
    if (waiting.length) return;
    const skipped = past.filter(({ item }) => !item).map(({ row }) => keyOf(row));
    const wish = { strategy: byId("strategy")?.value, model: byId("model")?.value };
    waiting = await fragment("./label-rows", { ...about, ...wish, rows: skipped.slice(-1000) });
  }

  // Steps. One that throws has changed nothing on the page.

  async function save(item) {
    const receipt = await (await post("./tt/api/v1/outcomes", { outcomes: [item] })).json();
    const { refusal } = receipt.results[0];
    if (refusal && refusal.code !== "unknown_request") throw new Error(refusal.detail);
    return refusal;
  }

  async function answer({ fields, title }) {
    const [req_id, content_hash] = keyOf(waiting[0]);
    const item = { req_id, content_hash, metric, source: "human", annotator: person };
    const isGone = await save({ ...item, ...JSON.parse(fields), note: note.value });
    const row = waiting.shift();
    if (isGone) {
      report(isGone.detail);
    } else {
      past.push({ row, item, noted: note.value });
      report(`Previous row, saved as: ${title}`, [[req_id, content_hash]]);
    }
    note.value = "";
  }

  function skip() {
    past.push({ row: waiting.shift(), noted: note.value });
    note.value = "";
    report("Previous row skipped");
  }

  async function undo() {
    if (!past.length) return;
    const { row, item, noted } = past.at(-1);
    if (item) await save({ ...item, undo: true });
    past.pop();
    row.dataset.undone = "";
    waiting.unshift(row);
    note.value = noted;
    report("Undone");
  }

  let reports = 0;
  let refreshes = Promise.resolve();

  function report(text, answered = []) {
    const number = ++reports;
    byId("last").textContent = text;
    byId("last").hidden = false;
    byId("reveal").replaceChildren();
    const refresh = async () => {
      if (number < reports) return; // a later answer has replaced this one
      const parts = await fragment("./label-progress", { ...about, rows: answered });
      if (number === reports) for (const part of parts) byId(part.id).replaceWith(part);
    };
    const stale = () => (byId("reveal").textContent = "The counts above could not be updated.");
    refreshes = refreshes.then(refresh).catch(stale);
  }

  // Running steps, one at a time.

  let busy = false;
  let undosToCome = 0;
  let typed = ""; // the start of a level, such as the minus of -2

  function showFault(text) {
    byId("fault").textContent = text;
    byId("fault").hidden = !text;
  }

  async function act(step) {
    if (busy) {
      // Any other key is dropped: it would answer a row that nobody has seen.
      if (step === undo) undosToCome++;
      return;
    }
    busy = true;
    typed = "";
    labelling.ariaBusy = "true";
    byId("undo").disabled = false;
    showFault("");
    try {
      await step();
      await fetchRows().catch(({ message }) => {
        if (!waiting.length) showFault(`${message} Your answers are saved, but no new rows came.`);
      });
    } catch (error) {
      undosToCome = 0; // they were meant for this step
      showFault(`${error.message} Your last key may not have been saved: press it again.`);
    }
    busy = false;
    if (undosToCome) {
      undosToCome--;
      return act(undo);
    }
    show();
  }

  function show() {
    if (byId("row").firstElementChild !== waiting[0]) {
      byId("row").replaceChildren(...waiting.slice(0, 1));
      byId("row").focus({ preventScroll: true });
      if (labelling.getBoundingClientRect().top < 0) labelling.scrollIntoView();
    }
    const hasFault = !byId("fault").hidden;
    byId("finished").hidden = waiting.length > 0 || hasFault;
    byId("retry").hidden = waiting.length > 0 || !hasFault;
    for (const button of buttons) button.disabled = !(button.id === "undo" ? past : waiting).length;
    labelling.ariaBusy = "false";
  }

  // The keyboard and the mouse.

  for (const button of buttons) {
    const step = { undo, skip }[button.id] ?? (() => answer(button.dataset));
    // The second click of a double click would fall on the next row.
    button.addEventListener("click", (event) => event.detail > 1 || act(step));
  }
  byId("retry").addEventListener("click", () => act(() => {}));
  for (const select of labelling.querySelectorAll("select")) {
    select.addEventListener("change", () => {
      byId("row").focus();
      act(() => release({ ...about, rows: waiting.splice(0).map(keyOf) }));
    });
  }

  const levels = buttons.filter(({ dataset }) => /^-?\d+$/.test(dataset.value));
  const startingWith = (text) => levels.filter(({ dataset }) => dataset.value.startsWith(text));
  const typedLevel = () => levels.find(({ dataset }) => dataset.value === typed);
  let timer;

  function press(key) {
    clearTimeout(timer);
    const matches = busy || !waiting.length ? [] : startingWith(typed + key);
    if (!matches.length) {
      const isOfNumber = typed && /^\d$/.test(key);
      typedLevel()?.click();
      typed = "";
      if (!isOfNumber) buttons.find(({ dataset }) => dataset.key === key)?.click();
      return;
    }
    typed += key;
    if (!typedLevel()) return;
    labelling.ariaBusy = "true";
    if (matches.length === 1) typedLevel().click();
    else timer = setTimeout(() => typedLevel()?.click(), SECOND_DIGIT);
  }

  addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.matches("textarea, select")) {
      if (key === "escape" || (key === "enter" && !event.shiftKey)) {
        event.preventDefault();
        byId("row").focus({ preventScroll: true });
      }
    } else if (key === "n" && byId("note")) {
      event.preventDefault();
      note.focus();
    } else if (!event.repeat && key !== "shift") {
      press(key);
    }
  });
  for (const kind of second ? [] : ["keydown", "pointermove", "scroll"]) {
    addEventListener(kind, () => Date.now() - renewedAt > RENEW_EVERY && renew().catch(() => {}));
  }
  addEventListener("pagehide", () => {
    sessionStorage.setItem("venire-held", JSON.stringify(about));
    release(about); // on failure the leases just expire
  });
  addEventListener("pageshow", (event) => event.persisted && location.reload());
  // After a reload, the last page's rows must be back before this one asks for any.
  const earlier = JSON.parse(sessionStorage.getItem("venire-held"));
  act(() => earlier && release(earlier));
}

if (byId("labelling")) label(byId("labelling"));
