// npm's official seller and facilitator for `upto`, on loopback. It prints its origin, and runs until it is killed.

import { once } from "node:events";
import { x402Facilitator } from "@x402/core/facilitator";
import { toFacilitatorEvmSigner } from "@x402/evm";
import { ExactEvmScheme as ExactFacilitator } from "@x402/evm/exact/facilitator";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { UptoEvmScheme as UptoFacilitator } from "@x402/evm/upto/facilitator";
import { UptoEvmScheme } from "@x402/evm/upto/server";
import { paymentMiddleware, setSettlementOverrides, x402ResourceServer } from "@x402/express";
import { declareEip2612GasSponsoringExtension } from "@x402/extensions";
import express from "express";
import { createWalletClient, http, publicActions } from "viem";

const [node, address, payTo] = process.argv.slice(2);
const NETWORK = "eip155:84532";

// anvil signs for the account, and gives its transactions their nonces if they come one at a time.
const client = createWalletClient({ account: address, transport: http(node), pollingInterval: 100 }).extend(publicActions);
let last = Promise.resolve();
const writeContract = (call) => (last = last.catch(() => {}).then(() => client.writeContract({ ...call, chain: null })));
const signer = toFacilitatorEvmSigner({ ...client, address, writeContract });
const facilitator = new x402Facilitator()
  .register(NETWORK, new UptoFacilitator(signer))
  .register(NETWORK, new ExactFacilitator(signer));

const server = new x402ResourceServer({
  verify: (...terms) => facilitator.verify(...terms),
  settle: (...terms) => facilitator.settle(...terms),
  getSupported: async () => facilitator.getSupported(),
})
  .register(NETWORK, new UptoEvmScheme())
  .register(NETWORK, new ExactEvmScheme());
const upto = { scheme: "upto", price: "$0.10", network: NETWORK, payTo };
const routes = {
  "/metered": { accepts: upto, extensions: declareEip2612GasSponsoringExtension() },
  "/unsponsored": { accepts: upto },
  "/both": { accepts: [{ ...upto, scheme: "exact" }, upto] },
};

const app = express();
app.get("/facilitator/supported", (_, response) => response.json(facilitator.getSupported()));
app.post("/facilitator/:step", express.json(), async ({ params, body }, response) => {
  const step = params.step === "settle" ? "settle" : "verify";
  response.json(await facilitator[step](body.paymentPayload, body.paymentRequirements));
});
app.use(paymentMiddleware(routes, server));
app.all(Object.keys(routes), ({ query }, response) => {
  if (query.charge) setSettlementOverrides(response, { amount: query.charge });
  if (query.fail) return response.status(Number(query.fail)).json({ error: "overloaded" });
  if (!query.stream) return response.json({ answer: 42 });
  response.type("text/event-stream").write("data: 4\n\n");
  response.end("data: 2\n\n");
});
const listener = app.listen(0, "127.0.0.1");
listener.keepAliveTimeout = 600_000;
await once(listener, "listening");
console.log(`http://127.0.0.1:${listener.address().port}`);
