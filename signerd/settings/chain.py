"""The `[chain]` section."""

from signerd.settings.section import Section


class ChainSettings(Section):
    pass
