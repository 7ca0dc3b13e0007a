// A seller on loopback whose 402s carry the data of the official Bazaar extension. Its list has only bare URLs.

import { HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import { bazaarResourceServerExtension, declareDiscoveryExtension } from "@x402/extensions/bazaar";
import * as siwx from "@x402/extensions/sign-in-with-x";
import express from "express";

const [facilitator, payTo] = process.argv.slice(2);
const NETWORK = "eip155:84532";
const costing = (price) => ({ scheme: "exact", price, network: NETWORK, payTo });

const app = express();
const http = app.listen(0, "127.0.0.1", () => {
  const origin = `http://127.0.0.1:${http.address().port}`;
  const server = new x402ResourceServer(new HTTPFacilitatorClient({ url: facilitator }))
    .register(NETWORK, new ExactEvmScheme())
    .registerExtension(bazaarResourceServerExtension)
    .registerExtension(siwx.createSIWxResourceServerExtension({ storage: new siwx.InMemorySIWxStorage(), origin }));
  const routes = {
    "GET /tides/:port": {
      accepts: costing("$0.01"),
      extensions: declareDiscoveryExtension({ input: { unit: "cm" }, inputSchema: { properties: { unit: { type: "string" } } } }),
    },
    "POST /forecast": {
      accepts: costing("$0.05"),
      extensions: declareDiscoveryExtension({
        bodyType: "json",
        input: { days: 3 },
        inputSchema: { properties: { days: { type: "integer" } }, required: ["days"] },
      }),
    },
    "GET /jobs/:id": { accepts: [], extensions: siwx.declareSIWxExtension({ network: NETWORK }) },
  };
  const resources = ["/tides/oslo", "/forecast", "/jobs/17"].map((path) => origin + path);
  app.get("/.well-known/x402", (request, response) => response.json({ version: 1, resources }));
  app.use(express.json(), paymentMiddleware(routes, server));
  app.get(["/tides/:port", "/jobs/:id"], (request, response) => response.json(request.params));
  app.post("/forecast", (request, response) => response.json(request.body));
  console.log(http.address().port);
});
http.keepAliveTimeout = 600_000;
