"""A loopback proxy that delays requests, and cuts, delays or stalls replies at seeded points."""

import queue
import random
import socket
import sys
import threading
import time
from collections import Counter
from contextlib import suppress


class Proxy:
    """With `fault_every`, a connection meets a fault after about that many bytes of replies."""

    def __init__(self, target, *, latency=0.0, fault_every=None, seed=0):
        host, port = target.split(":")
        self._target, self._latency = (host, int(port)), latency
        self.fault_every = fault_every
        self.faults = Counter()
        self.reply_bytes = 0
        self._seeds = random.Random(seed)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        _start(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        _cut(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                _start(self._serve, self._listener.accept()[0], random.Random(self._seeds.random()))

    def _serve(self, client, chance):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            for side in (client, server):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            due = queue.SimpleQueue()
            helpers = _start(self._stamp, client, due), _start(self._forward, due, server)
            with suppress(OSError):
                self._answer(server, client, chance)
            _cut(client)
            _cut(server)
            for helper in helpers:
                helper.join()

    def _stamp(self, client, due):
        with suppress(OSError):
            while data := client.recv(1 << 16):
                due.put((time.monotonic() + self._latency, data))
        due.put(None)

    def _forward(self, due, server):
        with suppress(OSError):
            while request := due.get():
                time.sleep(max(request[0] - time.monotonic(), 0))
                server.sendall(request[1])
        _cut(server)

    def _answer(self, server, client, chance):
        buffer, until_fault = memoryview(bytearray(1 << 20)), None
        while size := server.recv_into(buffer, min(until_fault or len(buffer), len(buffer))):
            client.sendall(buffer[:size])
            self.reply_bytes += size
            if until_fault is not None and (until_fault := until_fault - size) == 0:
                fault = chance.choice(["cut", "cut", "delay", "delay", "stall"])
                self.faults[fault] += 1
                if fault == "cut":
                    return
                time.sleep(chance.random() / 50)
                while fault == "stall" and server.recv_into(buffer):
                    pass  # Until the client gives up on this connection.
            if not until_fault:
                until_fault = self.fault_every and 1 + int(chance.expovariate(1 / self.fault_every))


def _start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, name="proxy", daemon=True)
    thread.start()
    return thread


def _cut(open_socket):
    with suppress(OSError):
        open_socket.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":  # For benchmarks, which keep it out of the process that they time.
    with Proxy(sys.argv[1], latency=float(sys.argv[2])) as proxy:
        print(proxy.address, flush=True)
        sys.stdin.read()
