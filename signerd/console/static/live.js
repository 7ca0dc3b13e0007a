// Keeps the parts marked data-live up to date. Nodes are changed in place, so focus, selection and typing survive.

const INTERVAL = 2000;

const banners = document.getElementById("banners");
const policy = banners?.dataset.policy;

const alike = (a, b) => a.nodeName === b.nodeName && a.id === b.id;

function patch(old, fresh) {
  if (old.isEqualNode(fresh) || old.hasAttribute?.("data-keep")) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  // Moving a node takes its focus away. So those that have an id stay where they are, and the rest fit around them.
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !wanted.has(child.id)) child.remove();
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const kept = child.id && [...old.children].find((each) => alike(each, child));
    while (kept && next && next !== kept) {
      next = next.nextSibling;
      (next?.previousSibling ?? old.lastChild).remove();
    }
    if (next && alike(next, child)) {
      patch(next, child);
      next = next.nextSibling;
    } else old.insertBefore(child, next);
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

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
  for (const part of document.querySelectorAll("[data-live]")) patch(part, page.getElementById(part.id));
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
