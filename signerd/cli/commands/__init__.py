"""One module for each group of commands, each with a Typer `app`. Only the module of the command that is run is loaded.

`signerd --help` loads them all, so a module imports an optional extra only inside the command that needs it.
"""

# Each word after `signerd`, in the order of `--help`, and the module that has it.
MODULES = {
    "demo": "demo",
    "init": "init",
    "device": "devices",
    "operator": "operators",
    "agent": "agents",
    "credential": "credentials",
    "payee": "payees",
    "policy": "policy",
    "fund": "funding",
    "treasury": "funding",
    "permit": "permit",
    "serve": "serve",
    "console": "serve",
    "status": "status",
    "doctor": "doctor",
    "events": "events",
    "notify": "doctor",
    "approvals": "approvals",
    "approve": "approvals",
    "deny": "approvals",
    "freeze": "freezes",
    "unfreeze": "freezes",
    "task": "tasks",
    "cancel": "recovery",
    "sweep": "recovery",
    "alarm": "funding",
    "payments": "payments",
    "customers": "statement",
    "statement": "statement",
    "reconcile": "reconcile",
    "audit": "audit",
    "backup": "repair",
    "restore": "repair",
    "store": "repair",
    "authority": "repair",
    "clock": "repair",
}
