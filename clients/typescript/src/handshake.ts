// Ends TLS handshakes that a stopped daemon never answers.

import { setTimeout as sleep } from "node:timers/promises";
import type { ChannelCredentials } from "@grpc/grpc-js";

const HANDSHAKE_MS = 30_000;

/** grpc-js has no option for this, and closing a channel leaves such a socket open and Node running. */
export function limitHandshakes(tls: ChannelCredentials): ChannelCredentials {
  const create = tls._createSecureConnector.bind(tls);
  tls._createSecureConnector = (...settings) => {
    const connector = create(...settings);
    const connect = connector.connect.bind(connector);
    // A call that waits has timers that keep Node running. grpc-js destroys the socket when this rejects.
    connector.connect = (socket) => Promise.race([connect(socket.unref()), giveUp()]);
    return connector;
  };
  return tls;
}

async function giveUp(): Promise<never> {
  await sleep(HANDSHAKE_MS, undefined, { ref: false });
  throw new Error("the TLS handshake timed out");
}
