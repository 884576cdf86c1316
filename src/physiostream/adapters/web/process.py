"""This is the entry point of the web server's child process.

Its arguments are the file descriptors of the listening socket and of any RPC socket. Its standard input is a pipe from
the engine, which carries the settings.
"""

import os
import pickle
import select
import socket
import sys
import threading

_NICENESS = 5
_LOAD_DELAY_S = 20
"""Loading the server takes a second of CPU, so it waits this long for the engine to start, unless a request comes."""


def main() -> None:
    """Serve until the parent process ends."""
    os.nice(_NICENESS)
    listener, *rpc_socket = (socket.socket(fileno=int(number)) for number in sys.argv[1:])
    pickled_arguments = pickle.load(sys.stdin.buffer)  # still packed, because unpacking loads the libraries
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    select.select([listener], [], [], _LOAD_DELAY_S)

    from physiostream.adapters.web.app import serve

    serve(listener, *pickle.loads(pickled_arguments), *rpc_socket)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # the system closes the pipe, however the parent ends
    os._exit(0)


if __name__ == "__main__":
    main()
