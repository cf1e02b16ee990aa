// Keeps the Overview fresh: it fetches the page again, and swaps in the parts that have changed.

const SECONDS = 3;
const PATIENCE_SECONDS = 20;
const main = document.querySelector("main");
let timer;
let busy = false;

function swap(old, fresh) {
  const selection = getSelection();
  if (old.isEqualNode(fresh)) return;
  if (!selection.isCollapsed && selection.containsNode(old, true) && !old.id) return;
  const focusable = (part) => [...part.querySelectorAll("a, summary")];
  const focused = focusable(old).indexOf(document.activeElement);
  // A screen reader announces a change within the notices, but not a new element in their place.
  if (old.id === "notices" && fresh.id === old.id) return old.replaceChildren(...fresh.childNodes);
  old.replaceWith(fresh);
  focusable(fresh)[focused]?.focus({ preventScroll: true });
}

function show(fresh) {
  const open = new Set([...main.querySelectorAll("details[open]")].map((it) => it.dataset.key));
  for (const it of fresh.querySelectorAll("details")) it.open = open.has(it.dataset.key);
  const [olds, parts] = [[...main.children], [...fresh.children]];
  if (olds.length !== parts.length) return main.replaceChildren(...parts);
  olds.forEach((old, place) => swap(old, parts[place]));
}

function sayStale(why) {
  const notice = document.getElementById("stale");
  const text = `These figures are from ${main.querySelector("time").textContent} UTC. ${why}`;
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = false;
  document.getElementById("live").className = "live bad";
}

async function fetchPage() {
  const signal = AbortSignal.timeout(1000 * PATIENCE_SECONDS);
  const reply = await fetch(location.href, { signal });
  if (reply.redirected) return sayStale("You are signed out. Reload the page to sign in.");
  if (!reply.ok) return sayStale(`Venire cannot read them now (${reply.status}). Its log says why.`);
  show(new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main"));
}

async function refresh() {
  if (busy || document.hidden) return;
  clearTimeout(timer);
  busy = true;
  const began = performance.now();
  await fetchPage().catch(() => sayStale("Venire does not answer. Check that it is running."));
  busy = false;
  // On a large store, an open page takes a tenth of the server's time at most.
  const pause = Math.min(10 * (performance.now() - began), 1000 * PATIENCE_SECONDS);
  timer = setTimeout(refresh, Math.max(1000 * SECONDS, pause));
}

document.addEventListener("visibilitychange", refresh);
timer = setTimeout(refresh, 1000 * SECONDS);
