// An MCP server on loopback whose tools are sold by Cloudflare's `agents`. See ../cloudflare.py.

import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { withX402 } from "agents/x402";
import { z } from "zod";

const [facilitator, recipient] = process.argv.slice(2);
const echo = (name) => (input) => ({ content: [{ type: "text", text: JSON.stringify({ [name]: input }) }] });

function tools() {
  const terms = { network: "base-sepolia", recipient, facilitator: { url: facilitator } };
  const server = withX402(new McpServer({ name: "cloudflare", version: "1" }), terms);
  const place = { city: z.string(), days: z.number().int().optional() };
  server.paidTool("get_weather", "Været i en by, på norsk", 0.01, place, {}, echo("get_weather"));
  server.paidTool("get_news", "Today's headlines", 0.02, {}, { readOnlyHint: true }, echo("get_news"));
  server.registerTool("get_time", { description: "Free", inputSchema: {} }, echo("get_time"));
  return server;
}

const http = createServer(async (request, response) => {
  if (request.url !== "/mcp") return response.writeHead(404).end();
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  response.on("close", () => transport.close());
  await tools().connect(transport);
  await transport.handleRequest(request, response);
});
http.keepAliveTimeout = 600_000;
http.listen(0, "127.0.0.1", () => console.log(http.address().port));
