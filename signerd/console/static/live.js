// Keeps the parts marked data-live up to date.

import { patchParts } from "./patch.js";

const INTERVAL = 2000;

const banners = document.getElementById("banners");
const policy = banners?.dataset.policy;

async function refresh() {
  // Lists that hold still need only the banners, which this cheap page has too.
  const whole = document.querySelector("main > [data-live]");
  const reply = await fetch(whole ? location.href : `/banners?at=${location.pathname.split("/")[1]}`, {
    signal: AbortSignal.timeout(15000),
  });
  if (reply.redirected) return location.assign(`/sign-in?next=${encodeURIComponent(location.pathname)}`);
  // A mistyped filter's page is whole, though its status is not OK.
  if (reply.status >= 500) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  patchParts([...document.querySelectorAll("[data-live]")], page);
  document.getElementById("newer").hidden = Boolean(whole) || banners.dataset.policy === policy;
  document.title = document.title.replace(/^(\(\d+\) )?/, page.title.match(/^(\(\d+\) )?/)[0]);
}

const stale = document.getElementById("stale");

async function follow() {
  try {
    await refresh();
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
  setTimeout(follow, document.hidden ? 5 * INTERVAL : INTERVAL);
}

if (stale) setTimeout(follow, INTERVAL);
