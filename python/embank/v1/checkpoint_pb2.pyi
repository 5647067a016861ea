from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CheckpointInfo(_message.Message):
    __slots__ = ["bytes", "metadata", "name", "rows", "shards", "tables", "time_micros", "uid"]
    class MetadataEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    BYTES_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    TIME_MICROS_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    metadata: _containers.ScalarMap[str, str]
    name: str
    rows: int
    shards: int
    tables: _containers.RepeatedScalarFieldContainer[str]
    time_micros: int
    uid: int
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[int] = ..., metadata: _Optional[_Mapping[str, str]] = ..., time_micros: _Optional[int] = ..., shards: _Optional[int] = ..., tables: _Optional[_Iterable[str]] = ..., rows: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...

class CheckpointList(_message.Message):
    __slots__ = ["checkpoints"]
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    checkpoints: _containers.RepeatedCompositeFieldContainer[CheckpointInfo]
    def __init__(self, checkpoints: _Optional[_Iterable[_Union[CheckpointInfo, _Mapping]]] = ...) -> None: ...

class CheckpointProgress(_message.Message):
    __slots__ = ["checkpoint", "generation", "shards", "shards_done"]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    SHARDS_DONE_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    checkpoint: CheckpointInfo
    generation: int
    shards: int
    shards_done: int
    def __init__(self, shards_done: _Optional[int] = ..., shards: _Optional[int] = ..., checkpoint: _Optional[_Union[CheckpointInfo, _Mapping]] = ..., generation: _Optional[int] = ...) -> None: ...

class CheckpointRequest(_message.Message):
    __slots__ = ["generation", "name", "namespace", "uid"]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    generation: int
    name: str
    namespace: str
    uid: int
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., name: _Optional[str] = ..., uid: _Optional[int] = ...) -> None: ...

class CreateCheckpointRequest(_message.Message):
    __slots__ = ["generation", "metadata", "name", "namespace", "only_await", "overwrite", "uid"]
    class MetadataEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ONLY_AWAIT_FIELD_NUMBER: _ClassVar[int]
    OVERWRITE_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    generation: int
    metadata: _containers.ScalarMap[str, str]
    name: str
    namespace: str
    only_await: bool
    overwrite: bool
    uid: int
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., name: _Optional[str] = ..., metadata: _Optional[_Mapping[str, str]] = ..., overwrite: bool = ..., uid: _Optional[int] = ..., only_await: bool = ...) -> None: ...

class FileChunk(_message.Message):
    __slots__ = ["data"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class ListCheckpointsRequest(_message.Message):
    __slots__ = ["generation", "namespace"]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    generation: int
    namespace: str
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ...) -> None: ...

class PruneCheckpointsRequest(_message.Message):
    __slots__ = ["dry_run", "generation", "keep", "namespace", "prefix"]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    dry_run: bool
    generation: int
    keep: int
    namespace: str
    prefix: str
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., keep: _Optional[int] = ..., prefix: _Optional[str] = ..., dry_run: bool = ...) -> None: ...

class ReadCheckpointRequest(_message.Message):
    __slots__ = ["checkpoint", "file", "offset", "shard"]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    checkpoint: CheckpointRequest
    file: str
    offset: int
    shard: int
    def __init__(self, checkpoint: _Optional[_Union[CheckpointRequest, _Mapping]] = ..., shard: _Optional[int] = ..., file: _Optional[str] = ..., offset: _Optional[int] = ...) -> None: ...

class RestoreCheckpointRequest(_message.Message):
    __slots__ = ["copy", "generation", "into", "name", "namespace", "shards", "token"]
    COPY_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    INTO_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    copy: bytes
    generation: int
    into: str
    name: str
    namespace: str
    shards: int
    token: int
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., name: _Optional[str] = ..., into: _Optional[str] = ..., shards: _Optional[int] = ..., token: _Optional[int] = ..., copy: _Optional[bytes] = ...) -> None: ...

class StageCheckpointRequest(_message.Message):
    __slots__ = ["data", "file", "offset", "shard", "token"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    file: str
    offset: int
    shard: int
    token: int
    def __init__(self, token: _Optional[int] = ..., shard: _Optional[int] = ..., file: _Optional[str] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class StageCheckpointResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...
