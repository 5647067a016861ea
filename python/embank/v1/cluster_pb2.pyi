from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ClusterStatus(_message.Message):
    __slots__ = ["answered_by", "name", "servers"]
    class Server(_message.Message):
        __slots__ = ["address", "name", "shards", "state", "zone"]
        ADDRESS_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        SHARDS_FIELD_NUMBER: _ClassVar[int]
        STATE_FIELD_NUMBER: _ClassVar[int]
        ZONE_FIELD_NUMBER: _ClassVar[int]
        address: str
        name: str
        shards: int
        state: str
        zone: str
        def __init__(self, name: _Optional[str] = ..., address: _Optional[str] = ..., zone: _Optional[str] = ..., state: _Optional[str] = ..., shards: _Optional[int] = ...) -> None: ...
    ANSWERED_BY_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    answered_by: str
    name: str
    servers: _containers.RepeatedCompositeFieldContainer[ClusterStatus.Server]
    def __init__(self, name: _Optional[str] = ..., answered_by: _Optional[str] = ..., servers: _Optional[_Iterable[_Union[ClusterStatus.Server, _Mapping]]] = ...) -> None: ...

class DrainRequest(_message.Message):
    __slots__ = ["action", "name"]
    class Action(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    ACTION_FIELD_NUMBER: _ClassVar[int]
    DRAIN: DrainRequest.Action
    FORGET: DrainRequest.Action
    NAME_FIELD_NUMBER: _ClassVar[int]
    UNDRAIN: DrainRequest.Action
    action: DrainRequest.Action
    name: str
    def __init__(self, name: _Optional[str] = ..., action: _Optional[_Union[DrainRequest.Action, str]] = ...) -> None: ...

class DrainResponse(_message.Message):
    __slots__ = ["done", "shards", "waiting_for"]
    DONE_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    done: bool
    shards: int
    waiting_for: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, done: bool = ..., shards: _Optional[int] = ..., waiting_for: _Optional[_Iterable[str]] = ...) -> None: ...

class GetShardMapRequest(_message.Message):
    __slots__ = ["generation", "namespace"]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    generation: int
    namespace: str
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ...) -> None: ...

class ShardMap(_message.Message):
    __slots__ = ["owners", "servers"]
    OWNERS_FIELD_NUMBER: _ClassVar[int]
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    owners: _containers.RepeatedScalarFieldContainer[int]
    servers: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, servers: _Optional[_Iterable[str]] = ..., owners: _Optional[_Iterable[int]] = ...) -> None: ...

class ShardSet(_message.Message):
    __slots__ = ["indexes", "shards"]
    INDEXES_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    indexes: _containers.RepeatedScalarFieldContainer[int]
    shards: int
    def __init__(self, shards: _Optional[int] = ..., indexes: _Optional[_Iterable[int]] = ...) -> None: ...
