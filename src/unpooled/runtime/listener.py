"""How a run talks to whoever started it."""

from unpooled.net import Progress


class Listener:
    """Hears nothing by default. The command line and the Python API each say things their way."""

    def note(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def progress(self, progress: Progress) -> None: ...
