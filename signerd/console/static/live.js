// Keeps the parts marked data-live up to date.

import { patchParts } from "./patch.js";

const INTERVAL = 2000;

const banners = document.getElementById("banners");
const policy = banners?.dataset.policy;

// What a person has chosen stays chosen, even if it is no longer offered. Or the form would name another agent.
function offer(old, fresh) {
  const chosen = old.checkVisibility() ? old.selectedOptions?.[0] : null;
  const options = [...fresh.options].map((option) => option.cloneNode(true));
  if (chosen && !options.some((option) => option.value === chosen.value)) options.push(chosen);
  const values = (list) => JSON.stringify([...list].map((option) => option.value));
  if (values(options) === values(old.options)) return;
  const value = old.value;
  old.replaceChildren(...options);
  if (options.some((option) => option.value === value)) old.value = value;
}

const twin = (page, node, name) => page.querySelector(`[${name}="${node.getAttribute(name)}"]`);

async function load(url, patience) {
  const reply = await fetch(url, { signal: AbortSignal.timeout(patience) });
  if (reply.redirected) {
    const signedOut = new URL(reply.url).pathname === "/sign-in";
    location.assign(signedOut ? `/sign-in?next=${encodeURIComponent(location.pathname + location.search)}` : reply.url);
    return new Promise(() => {});
  }
  // A mistyped filter's page is whole, though its status is not OK.
  if (reply.status >= 500) throw new Error(reply.statusText);
  return new DOMParser().parseFromString(await reply.text(), "text/html");
}

function update(page, parts, choices, changeMore) {
  patchParts([...document.querySelectorAll(parts)], page, () => {
    for (const list of document.querySelectorAll(choices)) offer(list, twin(page, list, "data-choices"));
    changeMore();
  });
}

// The banners and the kill switch come from a cheap page of their own, so that no slow list holds them up.
async function refreshFrame() {
  const page = await load(`/banners?at=${location.pathname.split("/")[1]}`, 15000);
  update(page, "[data-live]:not(main *)", ".freeze [data-choices]", () => {
    for (const choice of document.querySelectorAll("[data-offered]")) {
      choice.hidden = twin(page, choice, "data-offered").hidden && !choice.control.checked;
    }
    document.getElementById("newer").hidden = Boolean(live) || banners.dataset.policy === policy;
  });
  document.title = document.title.replace(/^(\(\d+\) )?/, page.title.match(/^(\(\d+\) )?/)[0]);
}

// A list marked data-held keeps still for whoever is reading it, and only says that it has changed.
async function refreshMain() {
  const page = await load(live?.dataset.source ?? location.href, 120000);
  update(page, "main [data-live]", ".filters [data-choices]", () => {
    if (held) document.getElementById("changed").hidden = held.textContent === page.getElementById(held.id).textContent;
  });
}

const stale = document.getElementById("stale");
const live = document.querySelector("main [data-live]");
const held = document.querySelector("main [data-held]");
const failing = new Set();

async function attempt(refresh) {
  try {
    await refresh();
    failing.delete(refresh);
  } catch {
    failing.add(refresh);
  }
  if (stale.hidden !== (failing.size === 0)) patchParts([], null, () => (stale.hidden = !stale.hidden));
}

// A page that takes long to make is asked for less often.
async function follow(refresh, restsFor) {
  const started = performance.now();
  await attempt(refresh);
  const rest = Math.max(document.hidden ? 5 * INTERVAL : INTERVAL, restsFor * (performance.now() - started));
  setTimeout(follow, rest, refresh, restsFor);
}

if (stale) {
  setTimeout(follow, INTERVAL, refreshFrame, 0);
  if (live || held) setTimeout(follow, INTERVAL, refreshMain, live ? 5 : 20);
  document.getElementById("freeze").addEventListener("toggle", () => attempt(refreshFrame));
  document.addEventListener("visibilitychange", () => document.hidden || attempt(refreshFrame));
}
