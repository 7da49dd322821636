"""Puts the throwaway cluster far away, behind relays on loopback that delay every byte and leave TLS alone."""

import asyncio
import multiprocessing
import os
import socket
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import kube
from measure import SCRATCH


class End(asyncio.Protocol):
    """One end of a relay. It reads on while earlier bytes are on their way, so the delay does not limit the bandwidth."""

    transport: asyncio.Transport
    other: "End"

    def __init__(self, delay: float, opens: float = 0) -> None:
        self.delay, self.opens = delay, opens
        self.on_the_way: deque[bytes] = deque()

    def data_received(self, data: bytes) -> None:
        self.on_the_way.append(data)
        asyncio.get_running_loop().call_at(max(time.monotonic(), self.opens) + self.delay, self.deliver)

    def connection_lost(self, error: Exception | None) -> None:
        self.data_received(b"")

    def deliver(self) -> None:
        data = self.on_the_way.popleft()
        if data and not self.other.transport.is_closing():
            self.other.transport.write(data)
        else:
            self.other.transport.close()


async def relay(listener: socket.socket, round_trip: float) -> None:
    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    while True:
        client, _ = await loop.sock_accept(listener)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # TCP's own handshake would take a round trip.
        near, far = End(round_trip / 2, opens=time.monotonic() + round_trip), End(round_trip / 2)
        near.other, far.other = far, near
        far.transport, _ = await loop.create_connection(lambda: far, "127.0.0.1", int(kube.PORT))
        near.transport, _ = await loop.connect_accepted_socket(lambda: near, client)


def serve(listeners: list[socket.socket], round_trip: float) -> None:
    async def relay_all() -> None:
        await asyncio.gather(*(relay(listener, round_trip) for listener in listeners))

    asyncio.run(relay_all())


@contextmanager
def far_away(contexts: list[str], round_trip: float) -> Iterator[None]:
    """Meanwhile, commands get a kubeconfig in which each context has its own relay. `kube` stays near."""
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in contexts]
    file, near = SCRATCH / "far.kubeconfig", os.environ["KUBECONFIG"]
    file.write_text(kube.kubeconfig({name: listener.getsockname()[1] for name, listener in zip(contexts, listeners)}))
    relays = multiprocessing.get_context("fork").Process(target=serve, args=(listeners, round_trip))
    relays.start()
    os.environ["KUBECONFIG"] = str(file)
    try:
        yield
    finally:
        os.environ["KUBECONFIG"] = near
        relays.kill()
        relays.join()
        for listener in listeners:
            listener.close()
