from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Adagrad(_message.Message):
    __slots__ = ["epsilon", "initial_accumulator_value"]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    INITIAL_ACCUMULATOR_VALUE_FIELD_NUMBER: _ClassVar[int]
    epsilon: float
    initial_accumulator_value: float
    def __init__(self, initial_accumulator_value: _Optional[float] = ..., epsilon: _Optional[float] = ...) -> None: ...

class Ftrl(_message.Message):
    __slots__ = ["beta", "initial_accumulator_value", "l1_regularization_strength", "l2_regularization_strength", "l2_shrinkage_regularization_strength", "learning_rate_power", "multiply_linear_by_learning_rate"]
    BETA_FIELD_NUMBER: _ClassVar[int]
    INITIAL_ACCUMULATOR_VALUE_FIELD_NUMBER: _ClassVar[int]
    L1_REGULARIZATION_STRENGTH_FIELD_NUMBER: _ClassVar[int]
    L2_REGULARIZATION_STRENGTH_FIELD_NUMBER: _ClassVar[int]
    L2_SHRINKAGE_REGULARIZATION_STRENGTH_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_POWER_FIELD_NUMBER: _ClassVar[int]
    MULTIPLY_LINEAR_BY_LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    beta: float
    initial_accumulator_value: float
    l1_regularization_strength: float
    l2_regularization_strength: float
    l2_shrinkage_regularization_strength: float
    learning_rate_power: float
    multiply_linear_by_learning_rate: bool
    def __init__(self, initial_accumulator_value: _Optional[float] = ..., learning_rate_power: _Optional[float] = ..., l1_regularization_strength: _Optional[float] = ..., l2_regularization_strength: _Optional[float] = ..., beta: _Optional[float] = ..., multiply_linear_by_learning_rate: bool = ..., l2_shrinkage_regularization_strength: _Optional[float] = ...) -> None: ...

class Initializer(_message.Message):
    __slots__ = ["constant", "normal", "seed", "truncated_normal", "uniform"]
    CONSTANT_FIELD_NUMBER: _ClassVar[int]
    NORMAL_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_NORMAL_FIELD_NUMBER: _ClassVar[int]
    UNIFORM_FIELD_NUMBER: _ClassVar[int]
    constant: float
    normal: Normal
    seed: int
    truncated_normal: Normal
    uniform: Uniform
    def __init__(self, constant: _Optional[float] = ..., uniform: _Optional[_Union[Uniform, _Mapping]] = ..., normal: _Optional[_Union[Normal, _Mapping]] = ..., truncated_normal: _Optional[_Union[Normal, _Mapping]] = ..., seed: _Optional[int] = ...) -> None: ...

class Normal(_message.Message):
    __slots__ = ["stddev"]
    STDDEV_FIELD_NUMBER: _ClassVar[int]
    stddev: float
    def __init__(self, stddev: _Optional[float] = ...) -> None: ...

class Optimizer(_message.Message):
    __slots__ = ["adagrad", "clip_gradient_max", "clip_gradient_min", "clip_weight_max", "clip_weight_min", "ftrl", "learning_rate", "multiply_weight_decay_factor_by_learning_rate", "sgd", "sum_duplicates", "weight_decay_factor"]
    ADAGRAD_FIELD_NUMBER: _ClassVar[int]
    CLIP_GRADIENT_MAX_FIELD_NUMBER: _ClassVar[int]
    CLIP_GRADIENT_MIN_FIELD_NUMBER: _ClassVar[int]
    CLIP_WEIGHT_MAX_FIELD_NUMBER: _ClassVar[int]
    CLIP_WEIGHT_MIN_FIELD_NUMBER: _ClassVar[int]
    FTRL_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    MULTIPLY_WEIGHT_DECAY_FACTOR_BY_LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    SGD_FIELD_NUMBER: _ClassVar[int]
    SUM_DUPLICATES_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FACTOR_FIELD_NUMBER: _ClassVar[int]
    adagrad: Adagrad
    clip_gradient_max: float
    clip_gradient_min: float
    clip_weight_max: float
    clip_weight_min: float
    ftrl: Ftrl
    learning_rate: float
    multiply_weight_decay_factor_by_learning_rate: bool
    sgd: Sgd
    sum_duplicates: bool
    weight_decay_factor: float
    def __init__(self, learning_rate: _Optional[float] = ..., sgd: _Optional[_Union[Sgd, _Mapping]] = ..., adagrad: _Optional[_Union[Adagrad, _Mapping]] = ..., ftrl: _Optional[_Union[Ftrl, _Mapping]] = ..., clip_gradient_min: _Optional[float] = ..., clip_gradient_max: _Optional[float] = ..., clip_weight_min: _Optional[float] = ..., clip_weight_max: _Optional[float] = ..., weight_decay_factor: _Optional[float] = ..., multiply_weight_decay_factor_by_learning_rate: bool = ..., sum_duplicates: bool = ...) -> None: ...

class Sgd(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class TableDefinition(_message.Message):
    __slots__ = ["dim", "initializer", "name", "optimizer", "vocabulary_size"]
    DIM_FIELD_NUMBER: _ClassVar[int]
    INITIALIZER_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    VOCABULARY_SIZE_FIELD_NUMBER: _ClassVar[int]
    dim: int
    initializer: Initializer
    name: str
    optimizer: Optimizer
    vocabulary_size: int
    def __init__(self, name: _Optional[str] = ..., dim: _Optional[int] = ..., vocabulary_size: _Optional[int] = ..., optimizer: _Optional[_Union[Optimizer, _Mapping]] = ..., initializer: _Optional[_Union[Initializer, _Mapping]] = ...) -> None: ...

class Uniform(_message.Message):
    __slots__ = ["high", "low"]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    high: float
    low: float
    def __init__(self, low: _Optional[float] = ..., high: _Optional[float] = ...) -> None: ...
