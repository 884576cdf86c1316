"""The web server's process. Its arguments are the listening socket and any hotline, and its input the engine's pipe."""

import os
import pickle
import select
import socket
import sys
import threading

_NICENESS = 5
_DOZE_S = 20
"""Loading the server takes a second of CPU. Unless somebody asks sooner, that waits until the engine has settled."""


def main() -> None:
    os.nice(_NICENESS)
    listener, *rpc_socket = (socket.socket(fileno=int(number)) for number in sys.argv[1:])
    orders = pickle.load(sys.stdin.buffer)  # still packed, because unpacking loads the libraries
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    select.select([listener], [], [], _DOZE_S)

    from physiostream.adapters.web.app import serve

    serve(listener, *pickle.loads(orders), *rpc_socket)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # the system closes the pipe, however the parent ends
    os._exit(0)


if __name__ == "__main__":
    main()
