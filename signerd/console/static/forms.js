// Sends each form once, however often it is tapped.

import { askPasskey } from "./passkey.js";

const SECOND_TAP = 700;

let sending = false;

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (sending) return;
  sending = true;
  if (form.hasAttribute("data-passkey") && !(await askPasskey(form))) {
    sending = false;
    return;
  }
  sessionStorage.setItem("sent", Date.now());
  form.submit();
  // If the console never answers, the person must be able to try again.
  setTimeout(() => (sending = false), 5000);
});

addEventListener("pageshow", () => (sending = false));

// The second tap of a double tap can land on the next page. Freeze is in the header, and never waits.
const justSent = Date.now() - sessionStorage.getItem("sent") < SECOND_TAP;
for (const button of document.querySelectorAll(justSent ? "main form[method=post] button" : "[data-pause] button")) {
  button.disabled = true;
  setTimeout(() => (button.disabled = false), SECOND_TAP);
}
