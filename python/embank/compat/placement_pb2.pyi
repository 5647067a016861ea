from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class OpSharding(_message.Message):
    __slots__ = ["iota_reshape_dims", "iota_transpose_perm", "is_shard_group", "last_tile_dims", "metadata", "replicate_on_last_tile_dim", "shard_group_id", "shard_group_type", "tile_assignment_devices", "tile_assignment_dimensions", "tile_shape", "tuple_shardings", "type"]
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    IOTA_RESHAPE_DIMS_FIELD_NUMBER: _ClassVar[int]
    IOTA_TRANSPOSE_PERM_FIELD_NUMBER: _ClassVar[int]
    IS_SHARD_GROUP_FIELD_NUMBER: _ClassVar[int]
    LAST_TILE_DIMS_FIELD_NUMBER: _ClassVar[int]
    MANUAL: OpSharding.Type
    MAXIMAL: OpSharding.Type
    METADATA_FIELD_NUMBER: _ClassVar[int]
    OTHER: OpSharding.Type
    REPLICATED: OpSharding.Type
    REPLICATE_ON_LAST_TILE_DIM_FIELD_NUMBER: _ClassVar[int]
    SHARD_GROUP_ID_FIELD_NUMBER: _ClassVar[int]
    SHARD_GROUP_TYPE_FIELD_NUMBER: _ClassVar[int]
    TILE_ASSIGNMENT_DEVICES_FIELD_NUMBER: _ClassVar[int]
    TILE_ASSIGNMENT_DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    TILE_SHAPE_FIELD_NUMBER: _ClassVar[int]
    TUPLE: OpSharding.Type
    TUPLE_SHARDINGS_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN: OpSharding.Type
    iota_reshape_dims: _containers.RepeatedScalarFieldContainer[int]
    iota_transpose_perm: _containers.RepeatedScalarFieldContainer[int]
    is_shard_group: bool
    last_tile_dims: _containers.RepeatedScalarFieldContainer[OpSharding.Type]
    metadata: _containers.RepeatedScalarFieldContainer[bytes]
    replicate_on_last_tile_dim: bool
    shard_group_id: int
    shard_group_type: int
    tile_assignment_devices: _containers.RepeatedScalarFieldContainer[int]
    tile_assignment_dimensions: _containers.RepeatedScalarFieldContainer[int]
    tile_shape: bytes
    tuple_shardings: _containers.RepeatedScalarFieldContainer[bytes]
    type: OpSharding.Type
    def __init__(self, type: _Optional[_Union[OpSharding.Type, str]] = ..., tile_shape: _Optional[bytes] = ..., tile_assignment_dimensions: _Optional[_Iterable[int]] = ..., tile_assignment_devices: _Optional[_Iterable[int]] = ..., tuple_shardings: _Optional[_Iterable[bytes]] = ..., replicate_on_last_tile_dim: bool = ..., metadata: _Optional[_Iterable[bytes]] = ..., last_tile_dims: _Optional[_Iterable[_Union[OpSharding.Type, str]]] = ..., iota_reshape_dims: _Optional[_Iterable[int]] = ..., iota_transpose_perm: _Optional[_Iterable[int]] = ..., is_shard_group: bool = ..., shard_group_id: _Optional[int] = ..., shard_group_type: _Optional[int] = ...) -> None: ...

class SparseCoreTableLayouts(_message.Message):
    __slots__ = ["tables"]
    class Table(_message.Message):
        __slots__ = ["num_features", "num_partitions", "num_sparse_cores", "per_sparse_core_batch_size", "sparse_core_shard_rotation", "sparse_core_shard_row_offset", "stacked_table_name", "table_name", "total_rows_per_sparse_core_shard", "unsharded_padded_shape", "unsharded_shape"]
        NUM_FEATURES_FIELD_NUMBER: _ClassVar[int]
        NUM_PARTITIONS_FIELD_NUMBER: _ClassVar[int]
        NUM_SPARSE_CORES_FIELD_NUMBER: _ClassVar[int]
        PER_SPARSE_CORE_BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
        SPARSE_CORE_SHARD_ROTATION_FIELD_NUMBER: _ClassVar[int]
        SPARSE_CORE_SHARD_ROW_OFFSET_FIELD_NUMBER: _ClassVar[int]
        STACKED_TABLE_NAME_FIELD_NUMBER: _ClassVar[int]
        TABLE_NAME_FIELD_NUMBER: _ClassVar[int]
        TOTAL_ROWS_PER_SPARSE_CORE_SHARD_FIELD_NUMBER: _ClassVar[int]
        UNSHARDED_PADDED_SHAPE_FIELD_NUMBER: _ClassVar[int]
        UNSHARDED_SHAPE_FIELD_NUMBER: _ClassVar[int]
        num_features: int
        num_partitions: int
        num_sparse_cores: int
        per_sparse_core_batch_size: int
        sparse_core_shard_rotation: int
        sparse_core_shard_row_offset: int
        stacked_table_name: str
        table_name: str
        total_rows_per_sparse_core_shard: int
        unsharded_padded_shape: _containers.RepeatedScalarFieldContainer[int]
        unsharded_shape: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, table_name: _Optional[str] = ..., stacked_table_name: _Optional[str] = ..., num_sparse_cores: _Optional[int] = ..., num_partitions: _Optional[int] = ..., total_rows_per_sparse_core_shard: _Optional[int] = ..., unsharded_shape: _Optional[_Iterable[int]] = ..., unsharded_padded_shape: _Optional[_Iterable[int]] = ..., sparse_core_shard_row_offset: _Optional[int] = ..., sparse_core_shard_rotation: _Optional[int] = ..., per_sparse_core_batch_size: _Optional[int] = ..., num_features: _Optional[int] = ...) -> None: ...
    TABLES_FIELD_NUMBER: _ClassVar[int]
    tables: _containers.RepeatedCompositeFieldContainer[SparseCoreTableLayouts.Table]
    def __init__(self, tables: _Optional[_Iterable[_Union[SparseCoreTableLayouts.Table, _Mapping]]] = ...) -> None: ...
