"""What componentize-py imports for a wrapped server. It runs once, inside the component, before the snapshot."""

import vivarium_runtime

vivarium_runtime.install()

from vivarium_runtime import server

_server = server.Server()
vivarium_runtime.report(_server.prepare())
vivarium_runtime.prepare_to_save(on_start=_server.wake)


class Run:
    """The export `wasi:cli/run`."""

    def run(self) -> None:
        _server.run()
