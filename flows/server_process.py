"""The embedded Prefect server's process. Its argument is a listening socket; it ends when standard input closes."""

import gc
import os
import shutil
import socket
import sys
import threading


def _end_with_parent() -> None:
    os.read(0, 1)
    shutil.rmtree(os.environ["PREFECT_HOME"], ignore_errors=True)
    os._exit(0)


def main() -> None:
    gc.disable()  # a start makes millions of objects that all last
    threading.Thread(target=_end_with_parent).start()
    os.environ.update(PREFECT_SERVER_UI_ENABLED="false", PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false")
    with socket.socket(fileno=int(sys.argv[1])) as listener:
        import uvicorn
        from prefect.server.api.server import create_app

        app = create_app(ephemeral=True)
        gc.freeze()
        gc.enable()
        uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on")).run([listener])


if __name__ == "__main__":
    main()
