"""The `[review]` section."""

from signerd.settings.section import Section


class ReviewSettings(Section):
    pass
