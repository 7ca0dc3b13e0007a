"""Reads what a seller publishes about its routes. All of it is a hint, and only a live 402 decides."""
