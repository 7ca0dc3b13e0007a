"""The version of the daemon and this client. Both packages take theirs from here."""

VERSION = "0.3.0"
