"""The `[console]` section."""

from signerd.settings.section import Section


class ConsoleSettings(Section):
    pass
