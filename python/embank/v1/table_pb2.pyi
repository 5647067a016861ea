from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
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

class AdagradMomentum(_message.Message):
    __slots__ = ["beta2", "epsilon", "exponent", "initial_accumulator_value", "momentum", "use_nesterov"]
    BETA2_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    EXPONENT_FIELD_NUMBER: _ClassVar[int]
    INITIAL_ACCUMULATOR_VALUE_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    USE_NESTEROV_FIELD_NUMBER: _ClassVar[int]
    beta2: float
    epsilon: float
    exponent: float
    initial_accumulator_value: float
    momentum: float
    use_nesterov: bool
    def __init__(self, momentum: _Optional[float] = ..., use_nesterov: bool = ..., exponent: _Optional[float] = ..., beta2: _Optional[float] = ..., epsilon: _Optional[float] = ..., initial_accumulator_value: _Optional[float] = ...) -> None: ...

class Adam(_message.Message):
    __slots__ = ["beta_1", "beta_2", "bias_correction", "epsilon", "sum_inside_sqrt"]
    BETA_1_FIELD_NUMBER: _ClassVar[int]
    BETA_2_FIELD_NUMBER: _ClassVar[int]
    BIAS_CORRECTION_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    SUM_INSIDE_SQRT_FIELD_NUMBER: _ClassVar[int]
    beta_1: float
    beta_2: float
    bias_correction: bool
    epsilon: float
    sum_inside_sqrt: bool
    def __init__(self, beta_1: _Optional[float] = ..., beta_2: _Optional[float] = ..., epsilon: _Optional[float] = ..., sum_inside_sqrt: bool = ..., bias_correction: bool = ...) -> None: ...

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

class Momentum(_message.Message):
    __slots__ = ["momentum", "use_nesterov"]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    USE_NESTEROV_FIELD_NUMBER: _ClassVar[int]
    momentum: float
    use_nesterov: bool
    def __init__(self, momentum: _Optional[float] = ..., use_nesterov: bool = ...) -> None: ...

class Normal(_message.Message):
    __slots__ = ["stddev"]
    STDDEV_FIELD_NUMBER: _ClassVar[int]
    stddev: float
    def __init__(self, stddev: _Optional[float] = ...) -> None: ...

class Optimizer(_message.Message):
    __slots__ = ["adagrad", "adagrad_momentum", "adam", "clip_gradient_max", "clip_gradient_min", "clip_weight_max", "clip_weight_min", "ftrl", "learning_rate", "learning_rate_tag", "momentum", "multiply_weight_decay_factor_by_learning_rate", "rowwise_adagrad", "sgd", "sum_duplicates", "weight_decay_factor"]
    ADAGRAD_FIELD_NUMBER: _ClassVar[int]
    ADAGRAD_MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    ADAM_FIELD_NUMBER: _ClassVar[int]
    CLIP_GRADIENT_MAX_FIELD_NUMBER: _ClassVar[int]
    CLIP_GRADIENT_MIN_FIELD_NUMBER: _ClassVar[int]
    CLIP_WEIGHT_MAX_FIELD_NUMBER: _ClassVar[int]
    CLIP_WEIGHT_MIN_FIELD_NUMBER: _ClassVar[int]
    FTRL_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_TAG_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    MULTIPLY_WEIGHT_DECAY_FACTOR_BY_LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    ROWWISE_ADAGRAD_FIELD_NUMBER: _ClassVar[int]
    SGD_FIELD_NUMBER: _ClassVar[int]
    SUM_DUPLICATES_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FACTOR_FIELD_NUMBER: _ClassVar[int]
    adagrad: Adagrad
    adagrad_momentum: AdagradMomentum
    adam: Adam
    clip_gradient_max: float
    clip_gradient_min: float
    clip_weight_max: float
    clip_weight_min: float
    ftrl: Ftrl
    learning_rate: float
    learning_rate_tag: int
    momentum: Momentum
    multiply_weight_decay_factor_by_learning_rate: bool
    rowwise_adagrad: RowwiseAdagrad
    sgd: Sgd
    sum_duplicates: bool
    weight_decay_factor: float
    def __init__(self, learning_rate: _Optional[float] = ..., sgd: _Optional[_Union[Sgd, _Mapping]] = ..., adagrad: _Optional[_Union[Adagrad, _Mapping]] = ..., ftrl: _Optional[_Union[Ftrl, _Mapping]] = ..., adam: _Optional[_Union[Adam, _Mapping]] = ..., momentum: _Optional[_Union[Momentum, _Mapping]] = ..., adagrad_momentum: _Optional[_Union[AdagradMomentum, _Mapping]] = ..., rowwise_adagrad: _Optional[_Union[RowwiseAdagrad, _Mapping]] = ..., clip_gradient_min: _Optional[float] = ..., clip_gradient_max: _Optional[float] = ..., clip_weight_min: _Optional[float] = ..., clip_weight_max: _Optional[float] = ..., weight_decay_factor: _Optional[float] = ..., multiply_weight_decay_factor_by_learning_rate: bool = ..., sum_duplicates: bool = ..., learning_rate_tag: _Optional[int] = ...) -> None: ...

class RowwiseAdagrad(_message.Message):
    __slots__ = ["epsilon", "initial_accumulator_value"]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    INITIAL_ACCUMULATOR_VALUE_FIELD_NUMBER: _ClassVar[int]
    epsilon: float
    initial_accumulator_value: float
    def __init__(self, initial_accumulator_value: _Optional[float] = ..., epsilon: _Optional[float] = ...) -> None: ...

class Sgd(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class SimulatedQuantization(_message.Message):
    __slots__ = ["lower", "num_buckets", "upper"]
    LOWER_FIELD_NUMBER: _ClassVar[int]
    NUM_BUCKETS_FIELD_NUMBER: _ClassVar[int]
    UPPER_FIELD_NUMBER: _ClassVar[int]
    lower: float
    num_buckets: int
    upper: float
    def __init__(self, lower: _Optional[float] = ..., upper: _Optional[float] = ..., num_buckets: _Optional[int] = ...) -> None: ...

class Source(_message.Message):
    __slots__ = ["cursor", "line", "since_step", "step", "uid", "version"]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    SINCE_STEP_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    cursor: str
    line: int
    since_step: int
    step: int
    uid: int
    version: int
    def __init__(self, uid: _Optional[int] = ..., line: _Optional[int] = ..., version: _Optional[int] = ..., step: _Optional[int] = ..., since_step: _Optional[int] = ..., cursor: _Optional[str] = ...) -> None: ...

class TableDefinition(_message.Message):
    __slots__ = ["admit_after", "dim", "initializer", "mod_sharding", "name", "optimizer", "simulated_quantization", "storage", "vocabulary_size"]
    class Storage(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    ADMIT_AFTER_FIELD_NUMBER: _ClassVar[int]
    BFLOAT16: TableDefinition.Storage
    DIM_FIELD_NUMBER: _ClassVar[int]
    FLOAT16: TableDefinition.Storage
    FLOAT32: TableDefinition.Storage
    INITIALIZER_FIELD_NUMBER: _ClassVar[int]
    MOD_SHARDING_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_QUANTIZATION_FIELD_NUMBER: _ClassVar[int]
    STORAGE_FIELD_NUMBER: _ClassVar[int]
    VOCABULARY_SIZE_FIELD_NUMBER: _ClassVar[int]
    admit_after: int
    dim: int
    initializer: Initializer
    mod_sharding: bool
    name: str
    optimizer: Optimizer
    simulated_quantization: SimulatedQuantization
    storage: TableDefinition.Storage
    vocabulary_size: int
    def __init__(self, name: _Optional[str] = ..., dim: _Optional[int] = ..., vocabulary_size: _Optional[int] = ..., optimizer: _Optional[_Union[Optimizer, _Mapping]] = ..., initializer: _Optional[_Union[Initializer, _Mapping]] = ..., simulated_quantization: _Optional[_Union[SimulatedQuantization, _Mapping]] = ..., mod_sharding: bool = ..., admit_after: _Optional[int] = ..., storage: _Optional[_Union[TableDefinition.Storage, str]] = ...) -> None: ...

class Uniform(_message.Message):
    __slots__ = ["high", "low"]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    high: float
    low: float
    def __init__(self, low: _Optional[float] = ..., high: _Optional[float] = ...) -> None: ...
