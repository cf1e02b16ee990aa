// The server renders every page. This adds the sign-in link and labelling by keyboard.

const byId = (id) => document.getElementById(id);

function signInByLink(form) {
  if (!location.hash || location.hash === "#main") return;
  form.elements.token.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  form.submit();
}

async function post(path, body, options) {
  const headers = { "Content-Type": "application/json" };
  const request = { method: "POST", headers, body: JSON.stringify(body), ...options };
  const reply = await fetch(path, request).catch(() => {
    throw new Error("Venire does not answer. Start it again, and repeat your last answer.");
  });
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server answered ${reply.status}. Try again.`);
}

async function fragment(path, body) {
  const html = await (await post(path, body)).text();
  return new DOMParser().parseFromString(html, "text/html").body;
}

function label(labelling) {
  const { evaluator, metric } = labelling.dataset;
  const name = byId("annotator");
  const keyOf = (row) => JSON.parse(row.dataset.row);
  let waiting = []; // leased rows; the first is on show
  const past = []; // each with the label that it got, unless it was skipped
  let busy = false;
  let refreshes = Promise.resolve();
  let steps = 0;

  async function leaseRows() {
    const body = { evaluator, strategy: byId("strategy")?.value, model: byId("model")?.value };
    const seen = new Set(past.map(({ row }) => row.dataset.row));
    let leased;
    do {
      // A row that was skipped long ago may come round again.
      leased = [...(await fragment("./label-rows", body)).children];
      waiting = leased.filter((row) => !seen.has(row.dataset.row));
    } while (leased.length && !waiting.length);
  }

  const named = (rows) => ({ evaluator, rows: rows.slice(0, 100).map(keyOf) });
  const release = (body) => post("./label-return", body, { keepalive: true });

  async function save(item) {
    const receipt = await (await post("./tt/api/v1/outcomes", { outcomes: [item] })).json();
    if (receipt.refused) throw new Error(receipt.results[0].refusal.detail);
  }

  function report(text, answered = []) {
    const step = ++steps;
    byId("last").textContent = text;
    byId("last").hidden = false;
    byId("reveal").replaceChildren();
    const refresh = async () => {
      if (step < steps) return; // a later answer has replaced this one
      const fresh = await fragment("./label-progress", { evaluator, rows: answered });
      if (step === steps) for (const part of [...fresh.children]) byId(part.id).replaceWith(part);
    };
    refreshes = refreshes.then(refresh).catch(showError);
  }

  async function answer({ fields, title }) {
    const [req_id, content_hash] = keyOf(waiting[0]);
    const item = { req_id, content_hash, metric, source: "human", annotator: name.value };
    await save({ ...item, ...JSON.parse(fields) });
    past.push({ row: waiting.shift(), item });
    report(`Previous row, saved as: ${title}`, [[req_id, content_hash]]);
  }

  function skip() {
    past.push({ row: waiting.shift() });
    report("Previous row skipped");
  }

  async function undo() {
    const { row, item } = past.at(-1);
    if (item) await save({ ...item, undo: true });
    past.pop();
    waiting.unshift(row);
    report("Undone");
  }

  function showError(error) {
    byId("fault").textContent = error.message;
    byId("fault").hidden = false;
  }

  // A key pressed during a step is dropped: it would answer a row that nobody has seen.
  async function act(step) {
    if (busy) return;
    busy = true;
    labelling.ariaBusy = "true";
    byId("fault").hidden = true;
    try {
      await step();
      if (!waiting.length) await leaseRows();
    } catch (error) {
      showError(error);
    }
    if (byId("row").firstElementChild !== waiting[0]) {
      byId("row").replaceChildren(...waiting.slice(0, 1));
      byId("row").focus({ preventScroll: true });
      if (labelling.getBoundingClientRect().top < 0) labelling.scrollIntoView();
    }
    byId("finished").hidden = waiting.length > 0 || !byId("fault").hidden;
    for (const button of buttons) button.disabled = !(button.id === "undo" ? past : waiting).length;
    busy = false;
    labelling.ariaBusy = "false";
  }

  const buttons = [...labelling.querySelectorAll("button")];
  for (const button of buttons) {
    const step = { undo, skip }[button.id] ?? (() => answer(button.dataset));
    button.addEventListener("click", () => act(step));
  }
  addEventListener("keydown", (event) => {
    if (event.target.matches("input, select")) {
      if (event.key === "Enter" || event.key === "Escape") byId("row").focus();
    } else if (!(event.repeat || event.ctrlKey || event.metaKey || event.altKey)) {
      buttons.find((button) => button.dataset.key === event.key.toLowerCase())?.click();
    }
  });
  for (const select of labelling.querySelectorAll("select")) {
    select.addEventListener("change", () => act(() => release(named(waiting.splice(0)))));
  }
  name.value = localStorage.getItem("venire-annotator") ?? "";
  name.addEventListener("input", () => localStorage.setItem("venire-annotator", name.value));
  addEventListener("pagehide", () => {
    const skipped = past.filter(({ item }) => !item).map(({ row }) => row);
    const body = named([...waiting.splice(0), ...skipped]);
    sessionStorage.setItem("venire-held", JSON.stringify(body));
    release(body).catch(() => {}); // on failure the leases just expire
  });
  addEventListener("pageshow", (event) => event.persisted && location.reload());
  // After a reload, the last page's rows must be back before this one asks for any.
  const held = JSON.parse(sessionStorage.getItem("venire-held"));
  act(() => held && release(held).catch(() => {}));
}

if (byId("sign-in")) signInByLink(byId("sign-in"));
if (byId("labelling")) label(byId("labelling"));
