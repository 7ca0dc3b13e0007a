"""Names the purchase for the SDK's MCP clients, which pass on the challenge and nothing else."""

from __future__ import annotations

from signerd_client.calls import Calls
from signerd_client.errors import Denied, InvalidRequest
from signerd_client.exchange import Order
from signerd_client.reply import Reply, json_object

_TOOL = "mcp://tool/"


async def tool_order(calls: Calls, challenge: Reply, url: str) -> Order:
    """The tool's name is the seller's word. So is the seller itself without `url`, as the address that it names."""
    resource = str(json_object(challenge.body).get("resource", {}).get("url", ""))
    tool = resource.removeprefix(_TOOL) if resource.startswith(_TOOL) else ""
    return Order(url or await _pinned_origin(calls, challenge), "POST", tool=tool)


async def _pinned_origin(calls: Calls, challenge: Reply) -> str:
    asked = {str(offer.get("payTo")).lower() for offer in challenge.offers}
    status = await calls.status()
    pins = (*status.pins, *status.held_pins)
    origins = [pin.origin for pin in pins if asked & {each.lower() for each in pin.pay_to}]
    advice = "Name the server with SignerdClient(signer, mcp_url=URL)."
    if not origins:
        why = f"No seller that this agent may pay is pinned to the address that this MCP server names. {advice}"
        raise Denied(why, code="PA_PAYEE_NOT_ALLOWED", tag="fetch.unpinned")
    if len(origins) > 1:
        raise InvalidRequest(f"Several sellers are pinned to the address that this MCP server names. {advice}")
    return origins[0]
