// Has a passkey answer the server's challenge before a form marked data-passkey is sent.

const decode = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const encode = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

async function answer(asked) {
  const publicKey = JSON.parse(asked.create ?? asked.get);
  publicKey.challenge = decode(publicKey.challenge);
  for (const each of [publicKey.user, ...(publicKey.allowCredentials ?? publicKey.excludeCredentials ?? [])]) {
    if (each) each.id = decode(each.id);
  }
  const credential = await navigator.credentials[asked.create ? "create" : "get"]({ publicKey });
  const response = {};
  for (const name of ["clientDataJSON", "attestationObject", "authenticatorData", "signature"]) {
    if (credential.response[name]) response[name] = encode(credential.response[name]);
  }
  return JSON.stringify({ id: credential.id, rawId: encode(credential.rawId), type: credential.type, response });
}

const EXPLAINED = {
  NotAllowedError: "No passkey was used, so nothing was done. Try again.",
  InvalidStateError: "This device already has your passkey. Sign in with it, or open this link on another device.",
};

async function challenge(form) {
  const body = new URLSearchParams(new FormData(form));
  try {
    const reply = await fetch(`${form.action}/challenge`, { method: "POST", body, headers: { accept: "application/json" } });
    return await reply.json();
  } catch {
    return { error: "The console does not answer, so nothing was done. Check the connection, and try again." };
  }
}

// Puts the answer into the form and returns true, or says there why it could not.
export async function askPasskey(form) {
  const problem = form.querySelector("[role=alert]");
  problem.textContent = "";
  try {
    if (!window.PublicKeyCredential) throw new Error("This browser has no passkeys. Open the page in another.");
    const asked = await challenge(form);
    if (asked.error) throw new Error(asked.error);
    for (const [name, value] of [["ticket", asked.ticket], ["answer", await answer(asked)]]) {
      const field = form.elements[name] ?? form.appendChild(document.createElement("input"));
      Object.assign(field, { type: "hidden", name, value });
    }
    return true;
  } catch (error) {
    problem.textContent = EXPLAINED[error.name] ?? error.message;
    return false;
  }
}
