"""Servers on loopback that answer as a script says, and record what they are asked.

A request is known by a line such as "b Update writer=1.2 ids=0,2 shards=1": the server, the method,
and the fields that matter for retries. Lookups and updates are taken over gRPC or the direct lane.
"""

import contextlib
import dataclasses
import select
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from google.protobuf import message_factory

import lane
from embank.v1 import cluster_pb2, embank_pb2

METHODS = embank_pb2.DESCRIPTOR.services_by_name["Embank"].methods_by_name
STORE = 0x5707E


@dataclasses.dataclass(frozen=True)
class Fail:
    """Ends the call with an error."""

    code: str
    text: str = "scripted"
    in_doubt: bool = False
    store: int = STORE
    forever: bool = False  # It also answers all repeats of the request.


@dataclasses.dataclass(frozen=True)
class Map:
    """A ShardMap. Each letter is a server, and an owner of "-" means none."""

    servers: str = ""
    owners: str = ""


@dataclasses.dataclass(frozen=True)
class Pause:
    seconds: float


class Hold:
    """Keeps the answer back until it is released."""

    def __init__(self):
        self.reached, self.released = threading.Event(), threading.Event()


def numbers(values):
    return ",".join(map(str, values))


def ids_of(request):
    raw = b"".join(feature.ids for feature in getattr(request, "features", [request]))
    return np.frombuffer(raw, np.int64)


def describe(method, request):
    if method == "UpdateInRound":
        request = request.update
    words = [method]
    if method in ("Update", "UpdateInRound", "Load"):
        writer = (request.header if method == "Load" else request).writer
        if writer.number:
            words.append(f"writer={writer.number}.{writer.sequence}")
    if method.startswith("Update") and request.HasField("transaction"):
        phase = "commit" if request.transaction.commit else "prepare"
        words.append(f"{phase}={request.transaction.attempt}")
    if (hasattr(request, "features") or method == "Retrieve") and len(ids_of(request)):
        words.append(f"ids={numbers(ids_of(request))}")
    if method == "Retrieve" and request.HasField("after_id"):
        words.append(f"after={request.after_id}")
    if getattr(request, "answer_early", False):
        words.append("early")
    if hasattr(request, "after") and request.HasField("after"):
        words.append(f"after={request.after.journal}.{request.after.position}")
    if hasattr(request, "only") and request.only.indexes:
        words.append(f"shards={numbers(request.only.indexes)}")
    if generation := getattr(request, "generation", 0):
        words.append(f"generation={generation}")
    return " ".join(words)


class ScriptedServers:
    """The servers "a", "b" and "c". They all follow one script."""

    def __init__(self, has_lane):
        self._has_lane = has_lane
        self.lane_calls = 0
        self.addresses = {}
        self._lock = threading.Lock()
        self._stack = contextlib.ExitStack()
        self._holds = []
        self.expect([])
        for name in "abc":
            self._start(name)

    def close(self):
        for hold in self._holds:
            hold.released.set()
        self._stack.close()

    def expect(self, script):
        """Each entry is a request's line, followed by the steps of the answer. It is used once."""
        with self._lock:
            self._script = list(script)
            self._holds += [step for entry in script for step in entry if isinstance(step, Hold)]
            self._repeating = {}
            self.requests = []

    def _steps(self, line):
        with self._lock:
            if line in self._repeating:
                return self._repeating[line]
            self.requests.append(line)
            entry = next((entry for entry in self._script if entry[0] == line), None)
            if entry is None:
                return [Fail("INTERNAL", f"the script has no {line!r}")]
            self._script.remove(entry)
            if getattr(entry[-1], "forever", False):
                self._repeating[line] = entry[1:]
            return entry[1:] or [{}]

    def _answers(self, name, method, request):
        """Yields messages, and perhaps a Fail at the end. A dict has a message's fields."""
        response = message_factory.GetMessageClass(METHODS[method].output_type)
        for step in self._steps(f"{name} {describe(method, request)}"):
            if isinstance(step, Pause):
                time.sleep(step.seconds)
            elif isinstance(step, Hold):
                step.reached.set()
                step.released.wait()
            elif isinstance(step, Fail):
                yield step
            elif isinstance(step, Map):
                servers = [self.addresses[server] for server in step.servers]
                owners = [step.servers.find(owner) for owner in step.owners]
                yield cluster_pb2.ShardMap(servers=servers, owners=owners)
            elif method == "Lookup":  # Each row is its id.
                rows = ids_of(request).astype(np.float32).tobytes()
                yield response(rows=[rows], extras=[{}], **step)
            else:
                yield response(**step)

    def _start(self, name):
        def handler(method):
            def serve(requests, context):
                request_type = message_factory.GetMessageClass(METHODS[method].input_type)
                first, *_ = requests
                answers = self._answers(name, method, request_type.FromString(first))
                for index, answer in enumerate(answers):
                    if index == 0:
                        store = answer.store if isinstance(answer, Fail) else STORE
                        context.send_initial_metadata([("embank-store", f"{store:016x}")])
                    if isinstance(answer, Fail):
                        if answer.in_doubt:
                            context.set_trailing_metadata([("embank-in-doubt", "1")])
                        context.abort(grpc.StatusCode[answer.code], answer.text)
                    yield answer.SerializeToString()

            return grpc.stream_stream_rpc_method_handler(serve)

        handlers = {method: handler(method) for method in METHODS}
        server = grpc.server(
            ThreadPoolExecutor(4),
            [grpc.method_handlers_generic_handler("embank.v1.Embank", handlers)],
        )
        grpc_port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self._stack.callback(server.stop, None)

        # As on a real server, the first byte of a connection tells the lane from gRPC.
        def accept(connection, *_):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with contextlib.suppress(ConnectionError):
                if connection.recv(1, socket.MSG_PEEK) != lane.GREETING[:1]:
                    relay(connection, grpc_port)
                elif self._has_lane:
                    with connection.makefile("rwb") as stream:
                        self._serve_lane(name, stream)

        port = socketserver.ThreadingTCPServer(("127.0.0.1", 0), accept)
        port.daemon_threads = True
        threading.Thread(target=port.serve_forever, args=[0.05], daemon=True).start()
        self._stack.callback(port.server_close)
        self._stack.callback(port.shutdown)
        self.addresses[name] = f"127.0.0.1:{port.server_address[1]}"

    def _serve_lane(self, name, stream):
        lane.send(stream, stream.read(len(lane.GREETING)))
        while stream.peek(1):
            kind, message, arrays = lane.receive(stream)
            if kind == lane.IDENTIFY:
                answer = embank_pb2.GetStatusResponse(store=STORE)
            else:
                method = "Update" if kind == lane.UPDATE else "Lookup"
                request = getattr(embank_pb2, f"{method}Request").FromString(message)
                if arrays:
                    request.features[0].ids = arrays[0]
                self.lane_calls += 1
                (answer,) = self._answers(name, method, request)
            lane.send(stream, lane_frame(answer))


def lane_frame(answer):
    if isinstance(answer, Fail):
        code, text = grpc.StatusCode[answer.code].value[0], answer.text.encode()
        return lane.HEAD.pack(code, answer.in_doubt, 0, 0, len(text), 0) + text
    rows = []
    if isinstance(answer, embank_pb2.LookupResponse):
        rows, answer.rows[0] = [answer.rows[0]], b""
    return lane.frame(0, answer.SerializeToString(), rows)


def relay(near, port, first=b""):
    with socket.create_connection(("127.0.0.1", port)) as far:
        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        far.sendall(first)
        while True:
            for source in select.select([near, far], [], [])[0]:
                if not (data := source.recv(2**16)):
                    return
                (far if source is near else near).sendall(data)
