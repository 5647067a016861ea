from google.protobuf import wrappers_pb2 as _wrappers_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class OptimizationParameters(_message.Message):
    __slots__ = ["adadelta", "adagrad", "adagrad_momentum", "adam", "assign", "bounded_adagrad", "centered_rms_prop", "clipping_limits", "frequency_aware_adagrad", "frequency_estimator", "ftrl", "gradient_accumulation_status", "gradient_clipping_limits", "hot_id_replication_configuration", "learning_rate", "lion", "low_dimensional_packing_status", "mdl_adagrad_light", "momentum", "multiply_weight_decay_factor_by_learning_rate", "online_yogi", "proximal_adagrad", "proximal_yogi", "rms_prop", "simulated_quantization", "stochastic_gradient_descent", "user_defined_program", "weight_decay_factor"]
    class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class Adagrad(_message.Message):
        __slots__ = ["initial_accumulator"]
        INITIAL_ACCUMULATOR_FIELD_NUMBER: _ClassVar[int]
        initial_accumulator: float
        def __init__(self, initial_accumulator: _Optional[float] = ...) -> None: ...
    class AdagradMomentum(_message.Message):
        __slots__ = ["beta2", "epsilon", "exponent", "momentum", "use_nesterov"]
        BETA2_FIELD_NUMBER: _ClassVar[int]
        EPSILON_FIELD_NUMBER: _ClassVar[int]
        EXPONENT_FIELD_NUMBER: _ClassVar[int]
        MOMENTUM_FIELD_NUMBER: _ClassVar[int]
        USE_NESTEROV_FIELD_NUMBER: _ClassVar[int]
        beta2: float
        epsilon: float
        exponent: float
        momentum: float
        use_nesterov: bool
        def __init__(self, momentum: _Optional[float] = ..., use_nesterov: bool = ..., exponent: _Optional[float] = ..., beta2: _Optional[float] = ..., epsilon: _Optional[float] = ...) -> None: ...
    class Adam(_message.Message):
        __slots__ = ["beta1", "beta2", "epsilon", "initial_m", "initial_v", "use_non_lazy_adam", "use_sum_inside_sqrt"]
        BETA1_FIELD_NUMBER: _ClassVar[int]
        BETA2_FIELD_NUMBER: _ClassVar[int]
        EPSILON_FIELD_NUMBER: _ClassVar[int]
        INITIAL_M_FIELD_NUMBER: _ClassVar[int]
        INITIAL_V_FIELD_NUMBER: _ClassVar[int]
        USE_NON_LAZY_ADAM_FIELD_NUMBER: _ClassVar[int]
        USE_SUM_INSIDE_SQRT_FIELD_NUMBER: _ClassVar[int]
        beta1: float
        beta2: float
        epsilon: float
        initial_m: float
        initial_v: float
        use_non_lazy_adam: bool
        use_sum_inside_sqrt: bool
        def __init__(self, beta1: _Optional[float] = ..., beta2: _Optional[float] = ..., epsilon: _Optional[float] = ..., initial_m: _Optional[float] = ..., initial_v: _Optional[float] = ..., use_non_lazy_adam: bool = ..., use_sum_inside_sqrt: bool = ...) -> None: ...
    class ClippingLimits(_message.Message):
        __slots__ = ["lower", "upper"]
        LOWER_FIELD_NUMBER: _ClassVar[int]
        UPPER_FIELD_NUMBER: _ClassVar[int]
        lower: _wrappers_pb2.FloatValue
        upper: _wrappers_pb2.FloatValue
        def __init__(self, lower: _Optional[_Union[_wrappers_pb2.FloatValue, _Mapping]] = ..., upper: _Optional[_Union[_wrappers_pb2.FloatValue, _Mapping]] = ...) -> None: ...
    class Ftrl(_message.Message):
        __slots__ = ["allow_zero_accumulator", "beta", "initial_accum", "initial_linear", "l1", "l2", "lr_power", "multiply_linear_by_lr"]
        ALLOW_ZERO_ACCUMULATOR_FIELD_NUMBER: _ClassVar[int]
        BETA_FIELD_NUMBER: _ClassVar[int]
        INITIAL_ACCUM_FIELD_NUMBER: _ClassVar[int]
        INITIAL_LINEAR_FIELD_NUMBER: _ClassVar[int]
        L1_FIELD_NUMBER: _ClassVar[int]
        L2_FIELD_NUMBER: _ClassVar[int]
        LR_POWER_FIELD_NUMBER: _ClassVar[int]
        MULTIPLY_LINEAR_BY_LR_FIELD_NUMBER: _ClassVar[int]
        allow_zero_accumulator: bool
        beta: float
        initial_accum: float
        initial_linear: float
        l1: float
        l2: float
        lr_power: float
        multiply_linear_by_lr: bool
        def __init__(self, l1: _Optional[float] = ..., l2: _Optional[float] = ..., lr_power: _Optional[float] = ..., initial_accum: _Optional[float] = ..., initial_linear: _Optional[float] = ..., multiply_linear_by_lr: bool = ..., beta: _Optional[float] = ..., allow_zero_accumulator: bool = ...) -> None: ...
    class HotIdReplicationConfiguration(_message.Message):
        __slots__ = ["status"]
        STATUS_FIELD_NUMBER: _ClassVar[int]
        status: OptimizationParameters.Status
        def __init__(self, status: _Optional[_Union[OptimizationParameters.Status, str]] = ...) -> None: ...
    class LearningRate(_message.Message):
        __slots__ = ["constant", "dynamic"]
        class Dynamic(_message.Message):
            __slots__ = ["tag"]
            TAG_FIELD_NUMBER: _ClassVar[int]
            tag: int
            def __init__(self, tag: _Optional[int] = ...) -> None: ...
        CONSTANT_FIELD_NUMBER: _ClassVar[int]
        DYNAMIC_FIELD_NUMBER: _ClassVar[int]
        constant: float
        dynamic: OptimizationParameters.LearningRate.Dynamic
        def __init__(self, constant: _Optional[float] = ..., dynamic: _Optional[_Union[OptimizationParameters.LearningRate.Dynamic, _Mapping]] = ...) -> None: ...
    class Momentum(_message.Message):
        __slots__ = ["initial_accum", "momentum", "use_nesterov"]
        INITIAL_ACCUM_FIELD_NUMBER: _ClassVar[int]
        MOMENTUM_FIELD_NUMBER: _ClassVar[int]
        USE_NESTEROV_FIELD_NUMBER: _ClassVar[int]
        initial_accum: float
        momentum: float
        use_nesterov: bool
        def __init__(self, momentum: _Optional[float] = ..., use_nesterov: bool = ..., initial_accum: _Optional[float] = ...) -> None: ...
    class SimulatedQuantization(_message.Message):
        __slots__ = ["clipping_limits", "enabled", "num_buckets"]
        CLIPPING_LIMITS_FIELD_NUMBER: _ClassVar[int]
        ENABLED_FIELD_NUMBER: _ClassVar[int]
        NUM_BUCKETS_FIELD_NUMBER: _ClassVar[int]
        clipping_limits: OptimizationParameters.ClippingLimits
        enabled: bool
        num_buckets: int
        def __init__(self, enabled: bool = ..., clipping_limits: _Optional[_Union[OptimizationParameters.ClippingLimits, _Mapping]] = ..., num_buckets: _Optional[int] = ...) -> None: ...
    class StochasticGradientDescent(_message.Message):
        __slots__ = []
        def __init__(self) -> None: ...
    class Unsupported(_message.Message):
        __slots__ = []
        def __init__(self) -> None: ...
    ADADELTA_FIELD_NUMBER: _ClassVar[int]
    ADAGRAD_FIELD_NUMBER: _ClassVar[int]
    ADAGRAD_MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    ADAM_FIELD_NUMBER: _ClassVar[int]
    ASSIGN_FIELD_NUMBER: _ClassVar[int]
    BOUNDED_ADAGRAD_FIELD_NUMBER: _ClassVar[int]
    CENTERED_RMS_PROP_FIELD_NUMBER: _ClassVar[int]
    CLIPPING_LIMITS_FIELD_NUMBER: _ClassVar[int]
    DISABLED: OptimizationParameters.Status
    ENABLED: OptimizationParameters.Status
    FREQUENCY_AWARE_ADAGRAD_FIELD_NUMBER: _ClassVar[int]
    FREQUENCY_ESTIMATOR_FIELD_NUMBER: _ClassVar[int]
    FTRL_FIELD_NUMBER: _ClassVar[int]
    GRADIENT_ACCUMULATION_STATUS_FIELD_NUMBER: _ClassVar[int]
    GRADIENT_CLIPPING_LIMITS_FIELD_NUMBER: _ClassVar[int]
    HOT_ID_REPLICATION_CONFIGURATION_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    LION_FIELD_NUMBER: _ClassVar[int]
    LOW_DIMENSIONAL_PACKING_STATUS_FIELD_NUMBER: _ClassVar[int]
    MDL_ADAGRAD_LIGHT_FIELD_NUMBER: _ClassVar[int]
    MIGRATION_ONLY: OptimizationParameters.Status
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    MULTIPLY_WEIGHT_DECAY_FACTOR_BY_LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    ONLINE_YOGI_FIELD_NUMBER: _ClassVar[int]
    PROXIMAL_ADAGRAD_FIELD_NUMBER: _ClassVar[int]
    PROXIMAL_YOGI_FIELD_NUMBER: _ClassVar[int]
    RMS_PROP_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_QUANTIZATION_FIELD_NUMBER: _ClassVar[int]
    STOCHASTIC_GRADIENT_DESCENT_FIELD_NUMBER: _ClassVar[int]
    UNSPECIFIED: OptimizationParameters.Status
    USER_DEFINED_PROGRAM_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FACTOR_FIELD_NUMBER: _ClassVar[int]
    adadelta: OptimizationParameters.Unsupported
    adagrad: OptimizationParameters.Adagrad
    adagrad_momentum: OptimizationParameters.AdagradMomentum
    adam: OptimizationParameters.Adam
    assign: OptimizationParameters.Unsupported
    bounded_adagrad: OptimizationParameters.Unsupported
    centered_rms_prop: OptimizationParameters.Unsupported
    clipping_limits: OptimizationParameters.ClippingLimits
    frequency_aware_adagrad: OptimizationParameters.Unsupported
    frequency_estimator: OptimizationParameters.Unsupported
    ftrl: OptimizationParameters.Ftrl
    gradient_accumulation_status: OptimizationParameters.Status
    gradient_clipping_limits: OptimizationParameters.ClippingLimits
    hot_id_replication_configuration: OptimizationParameters.HotIdReplicationConfiguration
    learning_rate: OptimizationParameters.LearningRate
    lion: OptimizationParameters.Unsupported
    low_dimensional_packing_status: OptimizationParameters.Status
    mdl_adagrad_light: OptimizationParameters.Unsupported
    momentum: OptimizationParameters.Momentum
    multiply_weight_decay_factor_by_learning_rate: bool
    online_yogi: OptimizationParameters.Unsupported
    proximal_adagrad: OptimizationParameters.Unsupported
    proximal_yogi: OptimizationParameters.Unsupported
    rms_prop: OptimizationParameters.Unsupported
    simulated_quantization: OptimizationParameters.SimulatedQuantization
    stochastic_gradient_descent: OptimizationParameters.StochasticGradientDescent
    user_defined_program: OptimizationParameters.Unsupported
    weight_decay_factor: float
    def __init__(self, clipping_limits: _Optional[_Union[OptimizationParameters.ClippingLimits, _Mapping]] = ..., gradient_clipping_limits: _Optional[_Union[OptimizationParameters.ClippingLimits, _Mapping]] = ..., learning_rate: _Optional[_Union[OptimizationParameters.LearningRate, _Mapping]] = ..., weight_decay_factor: _Optional[float] = ..., gradient_accumulation_status: _Optional[_Union[OptimizationParameters.Status, str]] = ..., hot_id_replication_configuration: _Optional[_Union[OptimizationParameters.HotIdReplicationConfiguration, _Mapping]] = ..., multiply_weight_decay_factor_by_learning_rate: bool = ..., simulated_quantization: _Optional[_Union[OptimizationParameters.SimulatedQuantization, _Mapping]] = ..., low_dimensional_packing_status: _Optional[_Union[OptimizationParameters.Status, str]] = ..., adagrad: _Optional[_Union[OptimizationParameters.Adagrad, _Mapping]] = ..., stochastic_gradient_descent: _Optional[_Union[OptimizationParameters.StochasticGradientDescent, _Mapping]] = ..., ftrl: _Optional[_Union[OptimizationParameters.Ftrl, _Mapping]] = ..., adam: _Optional[_Union[OptimizationParameters.Adam, _Mapping]] = ..., momentum: _Optional[_Union[OptimizationParameters.Momentum, _Mapping]] = ..., adagrad_momentum: _Optional[_Union[OptimizationParameters.AdagradMomentum, _Mapping]] = ..., rms_prop: _Optional[_Union[OptimizationParameters.Unsupported, _Mapping]] = ..., centered_rms_prop: _Optional[_Union[OptimizationParameters.Unsupported, _Mapping]] = ..., mdl_adagrad_light: _Optional[_Union[OptimizationParameters.Unsupported, _Mapping]] = ..., adadelta: _Optional[_Union[OptimizationParameters.Unsupported, _Mapping]] = ..., proximal_adagrad: _Optional[_Union[OptimizationParameters.Unsupported, _Mapping]] = ..., bounded_adagrad: _Optional[_Union[OptimizationParameters.Unsupported, _Mapping]] = ..., online_yogi: _Optional[_Union[OptimizationParameters.Unsupported, _Mapping]] = ..., proximal_yogi: _Optional[_Union[OptimizationParameters.Unsupported, _Mapping]] = ..., frequency_estimator: _Optional[_Union[OptimizationParameters.Unsupported, _Mapping]] = ..., user_defined_program: _Optional[_Union[OptimizationParameters.Unsupported, _Mapping]] = ..., assign: _Optional[_Union[OptimizationParameters.Unsupported, _Mapping]] = ..., lion: _Optional[_Union[OptimizationParameters.Unsupported, _Mapping]] = ..., frequency_aware_adagrad: _Optional[_Union[OptimizationParameters.Unsupported, _Mapping]] = ...) -> None: ...

class TPUEmbeddingConfiguration(_message.Message):
    __slots__ = ["batch_size_per_tensor_core", "feature_descriptor", "mode", "num_hosts", "num_tensor_cores", "pipeline_execution_with_tensor_core", "profile_data_directory", "sharding_strategy", "spmd_sharding", "table_descriptor"]
    class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class ShardingStrategy(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class FeatureDescriptor(_message.Message):
        __slots__ = ["input_shape", "name", "table_id"]
        INPUT_SHAPE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        TABLE_ID_FIELD_NUMBER: _ClassVar[int]
        input_shape: _containers.RepeatedScalarFieldContainer[int]
        name: str
        table_id: int
        def __init__(self, name: _Optional[str] = ..., table_id: _Optional[int] = ..., input_shape: _Optional[_Iterable[int]] = ...) -> None: ...
    class SpmdSharding(_message.Message):
        __slots__ = ["enabled", "num_cores_per_replica", "use_manual_partitioning", "use_shardy_partitioner"]
        ENABLED_FIELD_NUMBER: _ClassVar[int]
        NUM_CORES_PER_REPLICA_FIELD_NUMBER: _ClassVar[int]
        USE_MANUAL_PARTITIONING_FIELD_NUMBER: _ClassVar[int]
        USE_SHARDY_PARTITIONER_FIELD_NUMBER: _ClassVar[int]
        enabled: bool
        num_cores_per_replica: int
        use_manual_partitioning: bool
        use_shardy_partitioner: bool
        def __init__(self, enabled: bool = ..., num_cores_per_replica: _Optional[int] = ..., use_manual_partitioning: bool = ..., use_shardy_partitioner: bool = ...) -> None: ...
    class TableDescriptor(_message.Message):
        __slots__ = ["dimension", "name", "num_features", "optimization_parameters", "vocabulary_size"]
        DIMENSION_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        NUM_FEATURES_FIELD_NUMBER: _ClassVar[int]
        OPTIMIZATION_PARAMETERS_FIELD_NUMBER: _ClassVar[int]
        VOCABULARY_SIZE_FIELD_NUMBER: _ClassVar[int]
        dimension: int
        name: str
        num_features: int
        optimization_parameters: OptimizationParameters
        vocabulary_size: int
        def __init__(self, name: _Optional[str] = ..., vocabulary_size: _Optional[int] = ..., dimension: _Optional[int] = ..., num_features: _Optional[int] = ..., optimization_parameters: _Optional[_Union[OptimizationParameters, _Mapping]] = ...) -> None: ...
    BACKWARD_PASS_ONLY: TPUEmbeddingConfiguration.Mode
    BATCH_SIZE_PER_TENSOR_CORE_FIELD_NUMBER: _ClassVar[int]
    DIV_DEFAULT: TPUEmbeddingConfiguration.ShardingStrategy
    FEATURE_DESCRIPTOR_FIELD_NUMBER: _ClassVar[int]
    INFERENCE: TPUEmbeddingConfiguration.Mode
    MOD: TPUEmbeddingConfiguration.ShardingStrategy
    MODE_FIELD_NUMBER: _ClassVar[int]
    NUM_HOSTS_FIELD_NUMBER: _ClassVar[int]
    NUM_TENSOR_CORES_FIELD_NUMBER: _ClassVar[int]
    PIPELINE_EXECUTION_WITH_TENSOR_CORE_FIELD_NUMBER: _ClassVar[int]
    PROFILE_DATA_DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    SHARDING_STRATEGY_FIELD_NUMBER: _ClassVar[int]
    SPMD_SHARDING_FIELD_NUMBER: _ClassVar[int]
    TABLE_DESCRIPTOR_FIELD_NUMBER: _ClassVar[int]
    TRAINING: TPUEmbeddingConfiguration.Mode
    UNSPECIFIED: TPUEmbeddingConfiguration.Mode
    batch_size_per_tensor_core: int
    feature_descriptor: _containers.RepeatedCompositeFieldContainer[TPUEmbeddingConfiguration.FeatureDescriptor]
    mode: TPUEmbeddingConfiguration.Mode
    num_hosts: int
    num_tensor_cores: int
    pipeline_execution_with_tensor_core: bool
    profile_data_directory: str
    sharding_strategy: TPUEmbeddingConfiguration.ShardingStrategy
    spmd_sharding: TPUEmbeddingConfiguration.SpmdSharding
    table_descriptor: _containers.RepeatedCompositeFieldContainer[TPUEmbeddingConfiguration.TableDescriptor]
    def __init__(self, table_descriptor: _Optional[_Iterable[_Union[TPUEmbeddingConfiguration.TableDescriptor, _Mapping]]] = ..., mode: _Optional[_Union[TPUEmbeddingConfiguration.Mode, str]] = ..., batch_size_per_tensor_core: _Optional[int] = ..., num_hosts: _Optional[int] = ..., num_tensor_cores: _Optional[int] = ..., sharding_strategy: _Optional[_Union[TPUEmbeddingConfiguration.ShardingStrategy, str]] = ..., pipeline_execution_with_tensor_core: bool = ..., profile_data_directory: _Optional[str] = ..., feature_descriptor: _Optional[_Iterable[_Union[TPUEmbeddingConfiguration.FeatureDescriptor, _Mapping]]] = ..., spmd_sharding: _Optional[_Union[TPUEmbeddingConfiguration.SpmdSharding, _Mapping]] = ...) -> None: ...
