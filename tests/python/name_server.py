"""A DNS server on loopback, and a way to have a program ask it and no other. Both need root."""

import os
import shlex
import socket
import socketserver
import struct
import threading

import pytest

_TYPE_A = b"\0\1"
_ANSWER, _NO_SUCH_NAME = 0x8180, 0x8183


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        query, connection = self.request
        question = query[12 : query.index(b"\0", 12) + 5]
        host = self.server.host
        records = []
        if host and question[-4:-2] == _TYPE_A:
            records = [struct.pack(">HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(host)]
        header = struct.pack(">5H", _ANSWER if host else _NO_SUCH_NAME, 1, len(records), 0, 0)
        connection.sendto(query[:2] + header + question + b"".join(records), self.client_address)
        self.server.denials += not host and question[-4:-2] == _TYPE_A


class NameServer(socketserver.UDPServer):
    """Gives every name the address `host`. While that is None, it counts its `denials`."""

    def __init__(self, folder, host):
        if os.geteuid() != 0:
            pytest.skip("port 53 and a private resolv.conf need root")
        self.folder, self.host, self.denials = folder, host, 0
        own = socket.inet_ntoa(b"\x7f\x35" + os.urandom(1) + b"\1")
        super().__init__((own, 53), _Handler)
        (folder / "resolv.conf").write_text(f"nameserver {own}\n")
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def wrap(self, program):
        """The path of a script that runs `program` with this as its name server."""
        mount = shlex.join(["mount", "--bind", f"{self.folder}/resolv.conf", "/etc/resolv.conf"])
        command = shlex.join(
            ["unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh", program]
        )
        script = self.folder / "with-name-server"
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        script.chmod(0o755)
        return script
