"""The trusted core: every write that a signature depends on."""
