"""The catalogue as plain data, which the shell, the proxy and the MCP server all show in the same form."""

from __future__ import annotations

from typing import Any

from google.protobuf.json_format import MessageToDict

from signerd_client.gen import signer_pb2 as pb


def plain(message: pb.GetCatalogResponse | pb.CatalogRoute) -> dict[str, Any]:
    return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)


def add_page(whole: pb.GetCatalogResponse, page: pb.GetCatalogResponse) -> None:
    """A payee's routes can be spread over several pages."""
    known = {payee.name: payee for payee in whole.payees}
    for payee in page.payees:
        if payee.name in known:
            known[payee.name].routes.extend(payee.routes)
        else:
            whole.payees.append(payee)
    whole.next_page_token = page.next_page_token
