"""The client's modules import in one direction, those inside functions included."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_one_that_imports_it():
    graph = grimp.build_graph("signerd_client", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("signerd_client.transport") < order.index("signerd_client.signer")


def test_the_state_machine_knows_no_http_library():
    graph = grimp.build_graph("signerd_client", include_external_packages=True, cache_dir=None)
    used = graph.find_upstream_modules("signerd_client.purchase")
    assert "grpc" in used
    assert not used & {"httpx", "requests", "mcp", "x402"}
