from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CheckpointInfo(_message.Message):
    __slots__ = ["abandoned", "bytes", "files", "metadata", "name", "rows", "sequence", "shards", "tables", "time_micros", "uid"]
    class FilesEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class MetadataEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ABANDONED_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    TIME_MICROS_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    abandoned: bool
    bytes: int
    files: _containers.ScalarMap[str, int]
    metadata: _containers.ScalarMap[str, str]
    name: str
    rows: int
    sequence: int
    shards: int
    tables: _containers.RepeatedScalarFieldContainer[str]
    time_micros: int
    uid: int
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[int] = ..., metadata: _Optional[_Mapping[str, str]] = ..., time_micros: _Optional[int] = ..., shards: _Optional[int] = ..., tables: _Optional[_Iterable[str]] = ..., rows: _Optional[int] = ..., bytes: _Optional[int] = ..., files: _Optional[_Mapping[str, int]] = ..., abandoned: bool = ..., sequence: _Optional[int] = ...) -> None: ...

class CheckpointList(_message.Message):
    __slots__ = ["checkpoints", "current"]
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    CURRENT_FIELD_NUMBER: _ClassVar[int]
    checkpoints: _containers.RepeatedCompositeFieldContainer[CheckpointInfo]
    current: str
    def __init__(self, checkpoints: _Optional[_Iterable[_Union[CheckpointInfo, _Mapping]]] = ..., current: _Optional[str] = ...) -> None: ...

class CheckpointProgress(_message.Message):
    __slots__ = ["checkpoint", "generation", "shards", "shards_done", "wants_files"]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    SHARDS_DONE_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    WANTS_FILES_FIELD_NUMBER: _ClassVar[int]
    checkpoint: CheckpointInfo
    generation: int
    shards: int
    shards_done: int
    wants_files: bool
    def __init__(self, shards_done: _Optional[int] = ..., shards: _Optional[int] = ..., checkpoint: _Optional[_Union[CheckpointInfo, _Mapping]] = ..., generation: _Optional[int] = ..., wants_files: bool = ...) -> None: ...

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
    __slots__ = ["files", "generation", "metadata", "name", "namespace", "only_await", "overwrite", "patience_seconds", "uid", "upload"]
    class MetadataEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    FILES_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ONLY_AWAIT_FIELD_NUMBER: _ClassVar[int]
    OVERWRITE_FIELD_NUMBER: _ClassVar[int]
    PATIENCE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedScalarFieldContainer[str]
    generation: int
    metadata: _containers.ScalarMap[str, str]
    name: str
    namespace: str
    only_await: bool
    overwrite: bool
    patience_seconds: float
    uid: int
    upload: int
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., name: _Optional[str] = ..., metadata: _Optional[_Mapping[str, str]] = ..., overwrite: bool = ..., uid: _Optional[int] = ..., only_await: bool = ..., files: _Optional[_Iterable[str]] = ..., upload: _Optional[int] = ..., patience_seconds: _Optional[float] = ...) -> None: ...

class FileChunk(_message.Message):
    __slots__ = ["data"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class GetJobFileRequest(_message.Message):
    __slots__ = ["checkpoint", "name", "offset"]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    checkpoint: CheckpointRequest
    name: str
    offset: int
    def __init__(self, checkpoint: _Optional[_Union[CheckpointRequest, _Mapping]] = ..., name: _Optional[str] = ..., offset: _Optional[int] = ...) -> None: ...

class JobFilePart(_message.Message):
    __slots__ = ["bytes", "checksum", "identity"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    checksum: int
    identity: str
    def __init__(self, identity: _Optional[str] = ..., bytes: _Optional[int] = ..., checksum: _Optional[int] = ...) -> None: ...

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

class PutJobFileRequest(_message.Message):
    __slots__ = ["data", "generation", "name", "namespace", "parts", "upload"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    generation: int
    name: str
    namespace: str
    parts: _containers.RepeatedCompositeFieldContainer[JobFilePart]
    upload: int
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., upload: _Optional[int] = ..., data: _Optional[bytes] = ..., name: _Optional[str] = ..., parts: _Optional[_Iterable[_Union[JobFilePart, _Mapping]]] = ...) -> None: ...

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
