"""A TCP proxy on loopback that drops, delays and truncates, and counts the bytes it carries."""

import random
import select
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class FlakyProxy(ThreadingTCPServer):
    """Each piece of data meets trouble with the chance `loss`. While `down`, none passes."""

    daemon_threads = True

    def __init__(self, port: int, loss: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.target, self.loss, self.down = port, loss, False
        self.carried_bytes = 0
        self.troubles: Counter[str] = Counter()
        self.random = random.Random(0)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _Relay(BaseRequestHandler):
    server: FlakyProxy

    def handle(self) -> None:
        proxy = self.server
        with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.target)) as trainer:
            peers = {self.request: trainer, trainer: self.request}
            while True:
                source = select.select(list(peers), [], [])[0][0]
                proxy.carried_bytes += len(data := source.recv(2**16))
                if not data or proxy.down:
                    return
                if proxy.random.random() < proxy.loss:
                    proxy.troubles[trouble := proxy.random.choice(("drop", "delay", "cut"))] += 1
                    if trouble != "delay":
                        peers[source].sendall(data[: len(data) // 2 if trouble == "cut" else 0])
                        return
                    time.sleep(proxy.random.uniform(0.1, 1))
                peers[source].sendall(data)
