"""One module for each group of commands. Each has a Typer `app`, which `main` finds.

All are imported for every command, so each imports what is slow only inside the command that needs it.
"""
