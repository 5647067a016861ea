from embank.v1 import checkpoint_pb2 as _checkpoint_pb2
from embank.v1 import cluster_pb2 as _cluster_pb2
from embank.v1 import table_pb2 as _table_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

BFLOAT16: Encoding
DESCRIPTOR: _descriptor.FileDescriptor
FLOAT16: Encoding
FLOAT32: Encoding
INT8: Encoding

class AlterTableRequest(_message.Message):
    __slots__ = ["generation", "name", "namespace", "table", "vocabulary_size"]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    VOCABULARY_SIZE_FIELD_NUMBER: _ClassVar[int]
    generation: int
    name: str
    namespace: str
    table: TableRef
    vocabulary_size: int
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., table: _Optional[_Union[TableRef, _Mapping]] = ..., name: _Optional[str] = ..., vocabulary_size: _Optional[int] = ...) -> None: ...

class Bags(_message.Message):
    __slots__ = ["combiner", "offsets", "padding_id", "weights"]
    class Combiner(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    COMBINER_FIELD_NUMBER: _ClassVar[int]
    COMBINER_UNSPECIFIED: Bags.Combiner
    MEAN: Bags.Combiner
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    PADDING_ID_FIELD_NUMBER: _ClassVar[int]
    SQRTN: Bags.Combiner
    SUM: Bags.Combiner
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    combiner: Bags.Combiner
    offsets: bytes
    padding_id: int
    weights: bytes
    def __init__(self, offsets: _Optional[bytes] = ..., combiner: _Optional[_Union[Bags.Combiner, str]] = ..., weights: _Optional[bytes] = ..., padding_id: _Optional[int] = ...) -> None: ...

class Columns(_message.Message):
    __slots__ = ["end", "start"]
    END_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    end: int
    start: int
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class CreateTableRequest(_message.Message):
    __slots__ = ["definition", "generation", "if_exists", "line", "namespace"]
    class IfExists(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    DEFINITION_FIELD_NUMBER: _ClassVar[int]
    DRAFT: CreateTableRequest.IfExists
    FAIL: CreateTableRequest.IfExists
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    IF_EXISTS_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    OPEN: CreateTableRequest.IfExists
    REPLACE: CreateTableRequest.IfExists
    definition: _table_pb2.TableDefinition
    generation: int
    if_exists: CreateTableRequest.IfExists
    line: int
    namespace: str
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., definition: _Optional[_Union[_table_pb2.TableDefinition, _Mapping]] = ..., if_exists: _Optional[_Union[CreateTableRequest.IfExists, str]] = ..., line: _Optional[int] = ...) -> None: ...

class DescribeTableRequest(_message.Message):
    __slots__ = ["generation", "namespace", "table"]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    generation: int
    namespace: str
    table: TableRef
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., table: _Optional[_Union[TableRef, _Mapping]] = ...) -> None: ...

class DropNamespaceRequest(_message.Message):
    __slots__ = ["namespace", "uid"]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    uid: int
    def __init__(self, namespace: _Optional[str] = ..., uid: _Optional[int] = ...) -> None: ...

class DropNamespaceResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class DropTableRequest(_message.Message):
    __slots__ = ["generation", "namespace", "table"]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    generation: int
    namespace: str
    table: TableRef
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., table: _Optional[_Union[TableRef, _Mapping]] = ...) -> None: ...

class DropTableResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class EvictRequest(_message.Message):
    __slots__ = ["before_step", "generation", "history_steps", "ids", "namespace", "table"]
    BEFORE_STEP_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    HISTORY_STEPS_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    before_step: int
    generation: int
    history_steps: int
    ids: bytes
    namespace: str
    table: TableRef
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., table: _Optional[_Union[TableRef, _Mapping]] = ..., before_step: _Optional[int] = ..., ids: _Optional[bytes] = ..., history_steps: _Optional[int] = ...) -> None: ...

class EvictResponse(_message.Message):
    __slots__ = ["checkpoints", "rows"]
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    checkpoints: _containers.RepeatedScalarFieldContainer[str]
    rows: int
    def __init__(self, rows: _Optional[int] = ..., checkpoints: _Optional[_Iterable[str]] = ...) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class GetStatusResponse(_message.Message):
    __slots__ = ["cache_bytes", "cluster", "drive_free_bytes", "memory_budget_bytes", "problems", "redundancy", "shards", "store", "sync", "uptime_seconds", "version"]
    class Shard(_message.Message):
        __slots__ = ["epoch", "journal_bytes", "name", "namespace", "owner", "position", "problem", "rows", "snapshot_bytes", "snapshot_position", "synced_position"]
        EPOCH_FIELD_NUMBER: _ClassVar[int]
        JOURNAL_BYTES_FIELD_NUMBER: _ClassVar[int]
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        OWNER_FIELD_NUMBER: _ClassVar[int]
        POSITION_FIELD_NUMBER: _ClassVar[int]
        PROBLEM_FIELD_NUMBER: _ClassVar[int]
        ROWS_FIELD_NUMBER: _ClassVar[int]
        SNAPSHOT_BYTES_FIELD_NUMBER: _ClassVar[int]
        SNAPSHOT_POSITION_FIELD_NUMBER: _ClassVar[int]
        SYNCED_POSITION_FIELD_NUMBER: _ClassVar[int]
        epoch: int
        journal_bytes: int
        name: str
        namespace: str
        owner: str
        position: int
        problem: str
        rows: int
        snapshot_bytes: int
        snapshot_position: int
        synced_position: int
        def __init__(self, name: _Optional[str] = ..., namespace: _Optional[str] = ..., epoch: _Optional[int] = ..., rows: _Optional[int] = ..., position: _Optional[int] = ..., synced_position: _Optional[int] = ..., snapshot_position: _Optional[int] = ..., journal_bytes: _Optional[int] = ..., snapshot_bytes: _Optional[int] = ..., problem: _Optional[str] = ..., owner: _Optional[str] = ...) -> None: ...
    CACHE_BYTES_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    DRIVE_FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BUDGET_BYTES_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    REDUNDANCY_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    STORE_FIELD_NUMBER: _ClassVar[int]
    SYNC_FIELD_NUMBER: _ClassVar[int]
    UPTIME_SECONDS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    cache_bytes: int
    cluster: _cluster_pb2.ClusterStatus
    drive_free_bytes: int
    memory_budget_bytes: int
    problems: _containers.RepeatedScalarFieldContainer[str]
    redundancy: Redundancy
    shards: _containers.RepeatedCompositeFieldContainer[GetStatusResponse.Shard]
    store: int
    sync: str
    uptime_seconds: int
    version: str
    def __init__(self, version: _Optional[str] = ..., uptime_seconds: _Optional[int] = ..., sync: _Optional[str] = ..., memory_budget_bytes: _Optional[int] = ..., cache_bytes: _Optional[int] = ..., drive_free_bytes: _Optional[int] = ..., shards: _Optional[_Iterable[_Union[GetStatusResponse.Shard, _Mapping]]] = ..., problems: _Optional[_Iterable[str]] = ..., redundancy: _Optional[_Union[Redundancy, _Mapping]] = ..., cluster: _Optional[_Union[_cluster_pb2.ClusterStatus, _Mapping]] = ..., store: _Optional[int] = ...) -> None: ...

class HealRequest(_message.Message):
    __slots__ = ["ticket"]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    ticket: int
    def __init__(self, ticket: _Optional[int] = ...) -> None: ...

class HealResponse(_message.Message):
    __slots__ = ["done", "redundancy", "ticket"]
    DONE_FIELD_NUMBER: _ClassVar[int]
    REDUNDANCY_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    done: bool
    redundancy: Redundancy
    ticket: int
    def __init__(self, ticket: _Optional[int] = ..., done: bool = ..., redundancy: _Optional[_Union[Redundancy, _Mapping]] = ...) -> None: ...

class ListNamespacesRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListNamespacesResponse(_message.Message):
    __slots__ = ["namespaces"]
    class Namespace(_message.Message):
        __slots__ = ["name", "rows", "shards", "tables", "uid"]
        NAME_FIELD_NUMBER: _ClassVar[int]
        ROWS_FIELD_NUMBER: _ClassVar[int]
        SHARDS_FIELD_NUMBER: _ClassVar[int]
        TABLES_FIELD_NUMBER: _ClassVar[int]
        UID_FIELD_NUMBER: _ClassVar[int]
        name: str
        rows: int
        shards: int
        tables: int
        uid: int
        def __init__(self, name: _Optional[str] = ..., shards: _Optional[int] = ..., tables: _Optional[int] = ..., rows: _Optional[int] = ..., uid: _Optional[int] = ...) -> None: ...
    NAMESPACES_FIELD_NUMBER: _ClassVar[int]
    namespaces: _containers.RepeatedCompositeFieldContainer[ListNamespacesResponse.Namespace]
    def __init__(self, namespaces: _Optional[_Iterable[_Union[ListNamespacesResponse.Namespace, _Mapping]]] = ...) -> None: ...

class ListTablesRequest(_message.Message):
    __slots__ = ["generation", "namespace"]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    generation: int
    namespace: str
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ...) -> None: ...

class ListTablesResponse(_message.Message):
    __slots__ = ["generation", "tables"]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    generation: int
    tables: _containers.RepeatedCompositeFieldContainer[TableInfo]
    def __init__(self, tables: _Optional[_Iterable[_Union[TableInfo, _Mapping]]] = ..., generation: _Optional[int] = ...) -> None: ...

class LoadRequest(_message.Message):
    __slots__ = ["header", "rows"]
    class Header(_message.Message):
        __slots__ = ["columns", "generation", "namespace", "partition", "rows", "table", "writer"]
        COLUMNS_FIELD_NUMBER: _ClassVar[int]
        GENERATION_FIELD_NUMBER: _ClassVar[int]
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        PARTITION_FIELD_NUMBER: _ClassVar[int]
        ROWS_FIELD_NUMBER: _ClassVar[int]
        TABLE_FIELD_NUMBER: _ClassVar[int]
        WRITER_FIELD_NUMBER: _ClassVar[int]
        columns: Columns
        generation: int
        namespace: str
        partition: Partition
        rows: int
        table: TableRef
        writer: Writer
        def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., table: _Optional[_Union[TableRef, _Mapping]] = ..., partition: _Optional[_Union[Partition, _Mapping]] = ..., rows: _Optional[int] = ..., writer: _Optional[_Union[Writer, _Mapping]] = ..., columns: _Optional[_Union[Columns, _Mapping]] = ...) -> None: ...
    HEADER_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    header: LoadRequest.Header
    rows: Rows
    def __init__(self, header: _Optional[_Union[LoadRequest.Header, _Mapping]] = ..., rows: _Optional[_Union[Rows, _Mapping]] = ...) -> None: ...

class LoadResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class LookupRequest(_message.Message):
    __slots__ = ["after", "features", "generation", "including", "namespace", "only"]
    class Feature(_message.Message):
        __slots__ = ["bags", "default_value", "encoding", "ids", "report_found", "table"]
        BAGS_FIELD_NUMBER: _ClassVar[int]
        DEFAULT_VALUE_FIELD_NUMBER: _ClassVar[int]
        ENCODING_FIELD_NUMBER: _ClassVar[int]
        IDS_FIELD_NUMBER: _ClassVar[int]
        REPORT_FOUND_FIELD_NUMBER: _ClassVar[int]
        TABLE_FIELD_NUMBER: _ClassVar[int]
        bags: Bags
        default_value: _containers.RepeatedScalarFieldContainer[float]
        encoding: Encoding
        ids: bytes
        report_found: bool
        table: TableRef
        def __init__(self, table: _Optional[_Union[TableRef, _Mapping]] = ..., ids: _Optional[bytes] = ..., encoding: _Optional[_Union[Encoding, str]] = ..., default_value: _Optional[_Iterable[float]] = ..., report_found: bool = ..., bags: _Optional[_Union[Bags, _Mapping]] = ...) -> None: ...
    AFTER_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    INCLUDING_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    ONLY_FIELD_NUMBER: _ClassVar[int]
    after: Receipt
    features: _containers.RepeatedCompositeFieldContainer[LookupRequest.Feature]
    generation: int
    including: Writer
    namespace: str
    only: _cluster_pb2.ShardSet
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., features: _Optional[_Iterable[_Union[LookupRequest.Feature, _Mapping]]] = ..., only: _Optional[_Union[_cluster_pb2.ShardSet, _Mapping]] = ..., after: _Optional[_Union[Receipt, _Mapping]] = ..., including: _Optional[_Union[Writer, _Mapping]] = ...) -> None: ...

class LookupResponse(_message.Message):
    __slots__ = ["extras", "forwarded", "included", "replacements", "rows"]
    class Extras(_message.Message):
        __slots__ = ["found", "scales", "zero_points"]
        FOUND_FIELD_NUMBER: _ClassVar[int]
        SCALES_FIELD_NUMBER: _ClassVar[int]
        ZERO_POINTS_FIELD_NUMBER: _ClassVar[int]
        found: bytes
        scales: bytes
        zero_points: bytes
        def __init__(self, found: _Optional[bytes] = ..., scales: _Optional[bytes] = ..., zero_points: _Optional[bytes] = ...) -> None: ...
    EXTRAS_FIELD_NUMBER: _ClassVar[int]
    FORWARDED_FIELD_NUMBER: _ClassVar[int]
    INCLUDED_FIELD_NUMBER: _ClassVar[int]
    REPLACEMENTS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    extras: _containers.RepeatedCompositeFieldContainer[LookupResponse.Extras]
    forwarded: bool
    included: bool
    replacements: int
    rows: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, rows: _Optional[_Iterable[bytes]] = ..., extras: _Optional[_Iterable[_Union[LookupResponse.Extras, _Mapping]]] = ..., forwarded: bool = ..., included: bool = ..., replacements: _Optional[int] = ...) -> None: ...

class MergeChangesRequest(_message.Message):
    __slots__ = ["evicted_ids", "generation", "line", "namespace", "rows", "source", "table", "writer"]
    EVICTED_IDS_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    evicted_ids: bytes
    generation: int
    line: int
    namespace: str
    rows: Rows
    source: _table_pb2.Source
    table: TableRef
    writer: Writer
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., table: _Optional[_Union[TableRef, _Mapping]] = ..., line: _Optional[int] = ..., writer: _Optional[_Union[Writer, _Mapping]] = ..., evicted_ids: _Optional[bytes] = ..., rows: _Optional[_Union[Rows, _Mapping]] = ..., source: _Optional[_Union[_table_pb2.Source, _Mapping]] = ...) -> None: ...

class MergeChangesResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class OpenWriterRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Partition(_message.Message):
    __slots__ = ["layout", "num_shards", "shard_id"]
    class Layout(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    DIV: Partition.Layout
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    MOD: Partition.Layout
    NUM_SHARDS_FIELD_NUMBER: _ClassVar[int]
    SHARD_ID_FIELD_NUMBER: _ClassVar[int]
    layout: Partition.Layout
    num_shards: int
    shard_id: int
    def __init__(self, num_shards: _Optional[int] = ..., shard_id: _Optional[int] = ..., layout: _Optional[_Union[Partition.Layout, str]] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ["journal", "position"]
    JOURNAL_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    journal: int
    position: int
    def __init__(self, journal: _Optional[int] = ..., position: _Optional[int] = ...) -> None: ...

class Redundancy(_message.Message):
    __slots__ = ["damage", "data_drives", "disk_losses_survived", "drives", "healing", "healing_done_bytes", "healing_total_bytes", "losses_survived", "lost_files", "parity_drives", "problems", "rebuilt_pieces", "rebuilt_working_copies", "warnings"]
    class Damage(_message.Message):
        __slots__ = ["checkpoints", "detail", "file", "namespace", "tables", "working_copy"]
        CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
        DETAIL_FIELD_NUMBER: _ClassVar[int]
        FILE_FIELD_NUMBER: _ClassVar[int]
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        TABLES_FIELD_NUMBER: _ClassVar[int]
        WORKING_COPY_FIELD_NUMBER: _ClassVar[int]
        checkpoints: _containers.RepeatedScalarFieldContainer[str]
        detail: str
        file: str
        namespace: str
        tables: _containers.RepeatedScalarFieldContainer[str]
        working_copy: bool
        def __init__(self, file: _Optional[str] = ..., detail: _Optional[str] = ..., namespace: _Optional[str] = ..., tables: _Optional[_Iterable[str]] = ..., checkpoints: _Optional[_Iterable[str]] = ..., working_copy: bool = ...) -> None: ...
    class Drive(_message.Message):
        __slots__ = ["detail", "disk", "failures", "free_bytes", "path", "state"]
        DETAIL_FIELD_NUMBER: _ClassVar[int]
        DISK_FIELD_NUMBER: _ClassVar[int]
        FAILURES_FIELD_NUMBER: _ClassVar[int]
        FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
        PATH_FIELD_NUMBER: _ClassVar[int]
        STATE_FIELD_NUMBER: _ClassVar[int]
        detail: str
        disk: int
        failures: int
        free_bytes: int
        path: str
        state: str
        def __init__(self, path: _Optional[str] = ..., state: _Optional[str] = ..., detail: _Optional[str] = ..., free_bytes: _Optional[int] = ..., failures: _Optional[int] = ..., disk: _Optional[int] = ...) -> None: ...
    DAMAGE_FIELD_NUMBER: _ClassVar[int]
    DATA_DRIVES_FIELD_NUMBER: _ClassVar[int]
    DISK_LOSSES_SURVIVED_FIELD_NUMBER: _ClassVar[int]
    DRIVES_FIELD_NUMBER: _ClassVar[int]
    HEALING_DONE_BYTES_FIELD_NUMBER: _ClassVar[int]
    HEALING_FIELD_NUMBER: _ClassVar[int]
    HEALING_TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    LOSSES_SURVIVED_FIELD_NUMBER: _ClassVar[int]
    LOST_FILES_FIELD_NUMBER: _ClassVar[int]
    PARITY_DRIVES_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    REBUILT_PIECES_FIELD_NUMBER: _ClassVar[int]
    REBUILT_WORKING_COPIES_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    damage: _containers.RepeatedCompositeFieldContainer[Redundancy.Damage]
    data_drives: int
    disk_losses_survived: int
    drives: _containers.RepeatedCompositeFieldContainer[Redundancy.Drive]
    healing: bool
    healing_done_bytes: int
    healing_total_bytes: int
    losses_survived: int
    lost_files: int
    parity_drives: int
    problems: _containers.RepeatedScalarFieldContainer[str]
    rebuilt_pieces: int
    rebuilt_working_copies: int
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, data_drives: _Optional[int] = ..., parity_drives: _Optional[int] = ..., losses_survived: _Optional[int] = ..., drives: _Optional[_Iterable[_Union[Redundancy.Drive, _Mapping]]] = ..., healing: bool = ..., healing_done_bytes: _Optional[int] = ..., healing_total_bytes: _Optional[int] = ..., rebuilt_pieces: _Optional[int] = ..., lost_files: _Optional[int] = ..., problems: _Optional[_Iterable[str]] = ..., damage: _Optional[_Iterable[_Union[Redundancy.Damage, _Mapping]]] = ..., disk_losses_survived: _Optional[int] = ..., warnings: _Optional[_Iterable[str]] = ..., rebuilt_working_copies: _Optional[int] = ...) -> None: ...

class ReplaceTableRequest(_message.Message):
    __slots__ = ["generation", "line", "namespace"]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    generation: int
    line: int
    namespace: str
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., line: _Optional[int] = ...) -> None: ...

class Replica(_message.Message):
    __slots__ = ["count", "index", "job", "patience_seconds", "process", "reduction"]
    class Reduction(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    COUNT_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    MEAN: Replica.Reduction
    PATIENCE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    REDUCTION_FIELD_NUMBER: _ClassVar[int]
    REDUCTION_UNSPECIFIED: Replica.Reduction
    SUM: Replica.Reduction
    count: int
    index: int
    job: str
    patience_seconds: float
    process: int
    reduction: Replica.Reduction
    def __init__(self, index: _Optional[int] = ..., count: _Optional[int] = ..., reduction: _Optional[_Union[Replica.Reduction, str]] = ..., patience_seconds: _Optional[float] = ..., job: _Optional[str] = ..., process: _Optional[int] = ...) -> None: ...

class RetrieveRequest(_message.Message):
    __slots__ = ["after_id", "generation", "ids", "line", "namespace", "partition", "resumed_cursor", "since_cursor", "since_step", "table", "weights_only", "with_counts"]
    AFTER_ID_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    RESUMED_CURSOR_FIELD_NUMBER: _ClassVar[int]
    SINCE_CURSOR_FIELD_NUMBER: _ClassVar[int]
    SINCE_STEP_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_ONLY_FIELD_NUMBER: _ClassVar[int]
    WITH_COUNTS_FIELD_NUMBER: _ClassVar[int]
    after_id: int
    generation: int
    ids: bytes
    line: int
    namespace: str
    partition: Partition
    resumed_cursor: str
    since_cursor: str
    since_step: int
    table: TableRef
    weights_only: bool
    with_counts: bool
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., table: _Optional[_Union[TableRef, _Mapping]] = ..., partition: _Optional[_Union[Partition, _Mapping]] = ..., ids: _Optional[bytes] = ..., after_id: _Optional[int] = ..., since_step: _Optional[int] = ..., with_counts: bool = ..., since_cursor: _Optional[str] = ..., resumed_cursor: _Optional[str] = ..., line: _Optional[int] = ..., weights_only: bool = ...) -> None: ...

class RetrieveResponse(_message.Message):
    __slots__ = ["cursor", "evicted_ids", "line", "reached_id", "rows"]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    EVICTED_IDS_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    REACHED_ID_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    cursor: str
    evicted_ids: bytes
    line: int
    reached_id: int
    rows: Rows
    def __init__(self, rows: _Optional[_Union[Rows, _Mapping]] = ..., evicted_ids: _Optional[bytes] = ..., reached_id: _Optional[int] = ..., cursor: _Optional[str] = ..., line: _Optional[int] = ...) -> None: ...

class RoundRequest(_message.Message):
    __slots__ = ["messages", "replica", "update"]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    messages: int
    replica: Replica
    update: UpdateRequest
    def __init__(self, replica: _Optional[_Union[Replica, _Mapping]] = ..., update: _Optional[_Union[UpdateRequest, _Mapping]] = ..., messages: _Optional[int] = ...) -> None: ...

class Rows(_message.Message):
    __slots__ = ["counts", "ids", "parameters", "slots"]
    class SlotsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    counts: bytes
    ids: bytes
    parameters: bytes
    slots: _containers.ScalarMap[str, bytes]
    def __init__(self, ids: _Optional[bytes] = ..., parameters: _Optional[bytes] = ..., slots: _Optional[_Mapping[str, bytes]] = ..., counts: _Optional[bytes] = ...) -> None: ...

class SampleRequest(_message.Message):
    __slots__ = ["draws", "generation", "namespace", "power", "seed", "table"]
    DRAWS_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    POWER_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    draws: int
    generation: int
    namespace: str
    power: float
    seed: int
    table: TableRef
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., table: _Optional[_Union[TableRef, _Mapping]] = ..., draws: _Optional[int] = ..., power: _Optional[float] = ..., seed: _Optional[int] = ...) -> None: ...

class SampleResponse(_message.Message):
    __slots__ = ["ids", "probabilities"]
    IDS_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    ids: bytes
    probabilities: bytes
    def __init__(self, ids: _Optional[bytes] = ..., probabilities: _Optional[bytes] = ...) -> None: ...

class SetOptimizerRequest(_message.Message):
    __slots__ = ["generation", "namespace", "optimizer", "table"]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    generation: int
    namespace: str
    optimizer: _table_pb2.Optimizer
    table: TableRef
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., table: _Optional[_Union[TableRef, _Mapping]] = ..., optimizer: _Optional[_Union[_table_pb2.Optimizer, _Mapping]] = ...) -> None: ...

class SetParityRequest(_message.Message):
    __slots__ = ["parity"]
    PARITY_FIELD_NUMBER: _ClassVar[int]
    parity: int
    def __init__(self, parity: _Optional[int] = ...) -> None: ...

class SetParityResponse(_message.Message):
    __slots__ = ["done", "redundancy"]
    DONE_FIELD_NUMBER: _ClassVar[int]
    REDUNDANCY_FIELD_NUMBER: _ClassVar[int]
    done: bool
    redundancy: Redundancy
    def __init__(self, done: bool = ..., redundancy: _Optional[_Union[Redundancy, _Mapping]] = ...) -> None: ...

class TableInfo(_message.Message):
    __slots__ = ["candidates", "changes_from", "definition", "generation", "history", "line", "partial_loads", "rows", "skipped_steps", "slots", "source", "step", "table_id", "uid", "version"]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FROM_FIELD_NUMBER: _ClassVar[int]
    DEFINITION_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_LOADS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_STEPS_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    candidates: int
    changes_from: int
    definition: _table_pb2.TableDefinition
    generation: int
    history: int
    line: int
    partial_loads: _containers.RepeatedScalarFieldContainer[str]
    rows: int
    skipped_steps: int
    slots: _containers.RepeatedScalarFieldContainer[str]
    source: _table_pb2.Source
    step: int
    table_id: int
    uid: int
    version: int
    def __init__(self, definition: _Optional[_Union[_table_pb2.TableDefinition, _Mapping]] = ..., table_id: _Optional[int] = ..., uid: _Optional[int] = ..., slots: _Optional[_Iterable[str]] = ..., rows: _Optional[int] = ..., step: _Optional[int] = ..., skipped_steps: _Optional[int] = ..., partial_loads: _Optional[_Iterable[str]] = ..., candidates: _Optional[int] = ..., changes_from: _Optional[int] = ..., line: _Optional[int] = ..., version: _Optional[int] = ..., history: _Optional[int] = ..., source: _Optional[_Union[_table_pb2.Source, _Mapping]] = ..., generation: _Optional[int] = ...) -> None: ...

class TableRef(_message.Message):
    __slots__ = ["by_uid", "table_id", "table_name", "uid"]
    BY_UID_FIELD_NUMBER: _ClassVar[int]
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    TABLE_NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    by_uid: bool
    table_id: int
    table_name: str
    uid: int
    def __init__(self, table_name: _Optional[str] = ..., table_id: _Optional[int] = ..., uid: _Optional[int] = ..., by_uid: bool = ...) -> None: ...

class Transaction(_message.Message):
    __slots__ = ["attempt", "commit", "message", "messages", "shards"]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    commit: bool
    message: int
    messages: int
    shards: _cluster_pb2.ShardSet
    def __init__(self, shards: _Optional[_Union[_cluster_pb2.ShardSet, _Mapping]] = ..., attempt: _Optional[int] = ..., message: _Optional[int] = ..., messages: _Optional[int] = ..., commit: bool = ...) -> None: ...

class UpdateRequest(_message.Message):
    __slots__ = ["after", "answer_early", "features", "generation", "learning_rates", "namespace", "only", "step", "transaction", "writer"]
    class Feature(_message.Message):
        __slots__ = ["bags", "counts", "encoding", "gradients", "ids", "learning_rate", "table"]
        BAGS_FIELD_NUMBER: _ClassVar[int]
        COUNTS_FIELD_NUMBER: _ClassVar[int]
        ENCODING_FIELD_NUMBER: _ClassVar[int]
        GRADIENTS_FIELD_NUMBER: _ClassVar[int]
        IDS_FIELD_NUMBER: _ClassVar[int]
        LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
        TABLE_FIELD_NUMBER: _ClassVar[int]
        bags: Bags
        counts: bytes
        encoding: Encoding
        gradients: bytes
        ids: bytes
        learning_rate: float
        table: TableRef
        def __init__(self, table: _Optional[_Union[TableRef, _Mapping]] = ..., ids: _Optional[bytes] = ..., gradients: _Optional[bytes] = ..., learning_rate: _Optional[float] = ..., encoding: _Optional[_Union[Encoding, str]] = ..., bags: _Optional[_Union[Bags, _Mapping]] = ..., counts: _Optional[bytes] = ...) -> None: ...
    AFTER_FIELD_NUMBER: _ClassVar[int]
    ANSWER_EARLY_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATES_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    ONLY_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    after: Receipt
    answer_early: bool
    features: _containers.RepeatedCompositeFieldContainer[UpdateRequest.Feature]
    generation: int
    learning_rates: _containers.RepeatedScalarFieldContainer[float]
    namespace: str
    only: _cluster_pb2.ShardSet
    step: int
    transaction: Transaction
    writer: Writer
    def __init__(self, namespace: _Optional[str] = ..., generation: _Optional[int] = ..., features: _Optional[_Iterable[_Union[UpdateRequest.Feature, _Mapping]]] = ..., step: _Optional[int] = ..., writer: _Optional[_Union[Writer, _Mapping]] = ..., learning_rates: _Optional[_Iterable[float]] = ..., only: _Optional[_Union[_cluster_pb2.ShardSet, _Mapping]] = ..., transaction: _Optional[_Union[Transaction, _Mapping]] = ..., answer_early: bool = ..., after: _Optional[_Union[Receipt, _Mapping]] = ...) -> None: ...

class UpdateResponse(_message.Message):
    __slots__ = ["digest", "forwarded", "receipt", "refused"]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    FORWARDED_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    digest: int
    forwarded: bool
    receipt: Receipt
    refused: bool
    def __init__(self, forwarded: bool = ..., refused: bool = ..., digest: _Optional[int] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ...) -> None: ...

class Writer(_message.Message):
    __slots__ = ["number", "sequence", "store"]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    STORE_FIELD_NUMBER: _ClassVar[int]
    number: int
    sequence: int
    store: int
    def __init__(self, store: _Optional[int] = ..., number: _Optional[int] = ..., sequence: _Optional[int] = ...) -> None: ...

class Encoding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
