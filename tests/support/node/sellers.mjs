// npm's seller libraries on loopback, each selling for 0.01 through the facilitator that it is given.

import { once } from "node:events";
import { HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import * as siwx from "@x402/extensions/sign-in-with-x";
import express from "express";
import { evm, Mppx } from "mppx/express";
import { paymentMiddleware as version1Middleware } from "x402-express";

const NETWORK = "eip155:84532";
const weather = (request, response) => response.json({ weather: "sunny", city: request.query.city });

function official(app, { origin, facilitator, payTo, timeoutMs }) {
  const server = new x402ResourceServer(new HTTPFacilitatorClient({ url: facilitator, timeoutMs }))
    .register(NETWORK, new ExactEvmScheme())
    .registerExtension(siwx.createSIWxResourceServerExtension({ storage: new siwx.InMemorySIWxStorage(), origin }));
  const accepts = { scheme: "exact", price: "$0.01", network: NETWORK, payTo };
  const routes = {
    "GET /weather": { accepts },
    "POST /v1/chat/completions": { accepts },
    "GET /members/*": { accepts, extensions: siwx.declareSIWxExtension({ statement: "Sign in to read it again" }) },
    "GET /lobby": { accepts: [], extensions: siwx.declareSIWxExtension({ network: NETWORK }) },
  };
  app.use(express.json(), gateway, paymentMiddleware(routes, server));
  app.get(["/weather", "/members/:name", "/lobby"], weather);
  app.post("/v1/chat/completions", ({ body }, response) => {
    if (!body.stream) return response.json({ choices: [{ message: { content: "Hello" } }] });
    const events = ["Hel", "lo"].map((content) => `data: ${JSON.stringify({ choices: [{ delta: { content } }] })}\n\n`);
    response.type("text/event-stream").end(`${events.join("")}data: [DONE]\n\n`);
  });
}

/** A gateway in front of the seller, which fails once a payment has settled if the request's model says so. */
function gateway(request, response, next) {
  const end = response.end.bind(response);
  response.end = (...parts) => {
    const failure = response.hasHeader("payment-response") && request.body?.model;
    if (failure === "no-answer") return response.destroy();
    if (failure !== "bad-gateway") return end(...parts);
    response.removeHeader("payment-response");
    response.statusCode = 502;
    return end(...parts);
  };
  next();
}

function version1(app, { facilitator, payTo }) {
  app.use(version1Middleware(payTo, { "GET /weather": { price: "$0.01", network: "base-sepolia" } }, { url: facilitator }));
  app.get("/weather", weather);
}

function mppx(app, { facilitator, payTo }) {
  const charge = (routeBinding) => {
    const method = evm.charge({ currency: evm.assets.baseSepolia.USDC, recipient: payTo, x402: { facilitator, routeBinding } });
    return Mppx.create({ methods: [method], secretKey: "a key for tests alone, of 32 bytes" }).charge({ amount: "0.01" });
  };
  app.get("/weather", charge("resource"), weather);
  // By default it takes only a nonce that it has chosen itself.
  app.get("/bound", charge(undefined), weather);
}

/** Starts them all, and returns the origin of each by its package's name. */
export async function sell(terms) {
  const origins = {};
  for (const [name, mount] of Object.entries({ "@x402/express": official, "x402-express": version1, mppx })) {
    const app = express();
    const server = app.listen(0, "127.0.0.1");
    server.keepAliveTimeout = 600_000;
    await once(server, "listening");
    origins[name] = `http://127.0.0.1:${server.address().port}`;
    mount(app, { ...terms, origin: origins[name] });
  }
  return origins;
}
