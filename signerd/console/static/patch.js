// Brings parts of the page up to date in place, so that focus, selection and typing survive, and no press goes astray:
//
// - The control under the mouse or a finger, and the one with the focus, stay where they are. The page scrolls around
//   them. One that is no longer offered stays too, greyed out, until the person leaves it.
// - No button arrives under the mouse.
// - A finger gives no warning of where it will land. So the first button in view stays put, and whatever has moved
//   takes no tap for a moment.

const CONTROL = "a[href], button, summary, input, select, label";
const BUTTON = ":is(main, footer) :is(button, .button)";
const A_MOMENT = 1000;

const main = document.querySelector("main");

let pointer = null;
let byTouch = matchMedia("(pointer: coarse)").matches;
let held = [];
let keys = new Map(); // for the elements around a held control that have no id
let slack = 0; // room above the page, which cannot scroll past its top
let nudged = null;

for (const type of ["pointerover", "pointermove", "pointerdown"]) {
  addEventListener(type, (event) => {
    const still = pointer?.x === event.clientX && pointer?.y === event.clientY;
    if (!still) pointer = { x: event.clientX, y: event.clientY, since: Date.now() };
    byTouch = event.pointerType !== "mouse";
  });
}
addEventListener("pointerout", (event) => event.relatedTarget || (pointer = null));
addEventListener("click", (event) => event.target.closest("[data-gone] button") && event.preventDefault(), true);

const key = (node) => keys.get(node) ?? node.id;
const alike = (a, b) => a.nodeName === b.nodeName && key(a) === key(b);
const isHeld = (node) => held.some((control) => node.contains(control));
const isGone = (node) => node.hasAttribute?.("data-gone");
const drop = (node) => (isHeld(node) ? node.setAttribute("data-gone", "") : node.remove());
const purpose = (control) => [control.nodeName, control.getAttribute("href"), control.form?.getAttribute("action"), control.name].join();
const pointedAt = (what) => (pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(what)) ?? null;
const box = (element) => element.getBoundingClientRect();
const inView = (element) => box(element).bottom > 0 && box(element).top < innerHeight;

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
  // Moving a node takes its focus away. So those that have a key stay where they are, and the rest fit around them.
  const wanted = new Set([...fresh.children].map(key));
  for (const child of [...old.children]) if (key(child) && !wanted.has(key(child))) drop(child);
  let next = old.firstChild;
  const pass = () => {
    const passed = next;
    next = next.nextSibling;
    drop(passed);
  };
  for (const child of [...fresh.childNodes]) {
    while (next && isGone(next)) next = next.nextSibling;
    const kept = key(child) && [...old.children].find((each) => alike(each, child));
    while (kept && next && next !== kept) {
      if (isHeld(next) && !isGone(next)) next = old.insertBefore(kept, next);
      else pass();
    }
    if (next && alike(next, child)) {
      patch(next, child);
      next = next.nextSibling;
    } else old.insertBefore(child, next);
  }
  while (next) pass();
}

// Ties a control to its like on the fresh page. Or a row without an id would be filled with another row's link.
function tie(control, page) {
  const home = control.closest("[id]");
  const likes = (within) => (within ? [within, ...within.querySelectorAll(CONTROL)] : []).filter((each) => purpose(each) === purpose(control));
  const offered = likes(page.getElementById(home.id));
  let twin = offered[likes(home).indexOf(control)] ?? offered.at(-1);
  if (!twin) {
    const unit = control.closest("form, li, tr, details");
    keys.set(unit !== home && home.contains(unit) ? unit : control, Symbol());
  }
  for (let old = control; twin && old !== home && !twin.id; old = old.parentElement, twin = twin.parentElement) {
    if (!keys.has(old)) keys.set(old, Symbol());
    keys.set(twin, keys.get(old));
  }
}

function moveUp(distance, mayLeaveRoom = true) {
  if (Math.abs(distance) < 0.5) return;
  const wanted = scrollY - slack + distance;
  slack = Math.max(mayLeaveRoom ? -wanted : Math.min(slack, -wanted), 0);
  main.style.marginTop = `${slack}px`;
  document.body.style.minHeight = `${wanted + innerHeight}px`;
  scrollTo(scrollX, wanted);
}

function undoLastUpdate(parts) {
  for (const part of parts) for (const each of part.querySelectorAll("[data-gone]")) each.removeAttribute("data-gone");
  nudged?.removeAttribute("style");
  nudged = null;
  // Not while the mouse is on its way to something.
  if (held.length || Date.now() - (pointer?.since ?? 0) < A_MOMENT) return;
  slack = 0;
  main.style.marginTop = document.body.style.minHeight = "";
}

// Each of `parts` has its fresh self, under the same id, in `page`. Whatever else may move the page goes in `changeMore`.
export function patchParts(parts, page, changeMore) {
  const under = pointedAt(CONTROL);
  held = [under, document.activeElement.closest(CONTROL)].filter(Boolean);
  const scrolls = (each) => each.closest("main, footer") && inView(each);
  const anchor = held.find(scrolls) ?? (byTouch ? [...main.querySelectorAll(BUTTON)].find(inView) : null);
  const watched = byTouch ? [...document.querySelectorAll(CONTROL)].filter(inView) : held;
  const before = new Map(watched.map((each) => [each, { at: box(each), purpose: purpose(each) }]));

  undoLastUpdate(parts);
  keys = new Map();
  for (const control of held) if (parts.some((part) => part.contains(control))) tie(control, page);
  for (const part of parts) patch(part, page.getElementById(part.id));
  changeMore();

  const moved = (each) => ({ x: box(each).x - before.get(each).at.x, y: box(each).y - before.get(each).at.y });
  const hasMoved = (each) => Math.hypot(moved(each).x, moved(each).y) >= 1;
  if (anchor?.isConnected) moveUp(moved(anchor).y, held.includes(anchor));
  if (under && hasMoved(under)) {
    const { x, y } = moved(under);
    Object.assign((nudged = under).style, { position: "relative", left: `${-x}px`, top: `${-y}px`, zIndex: 0 });
  }
  const arrived = under ? null : pointedAt(BUTTON);
  if (arrived) moveUp(box(arrived).top - pointer.y - 3);
  for (const each of byTouch ? [...document.querySelectorAll(CONTROL)].filter(inView) : []) {
    if (before.get(each)?.purpose === purpose(each) && !hasMoved(each)) continue;
    each.animate([{ pointerEvents: "none" }, { pointerEvents: "none" }], A_MOMENT);
  }
}
