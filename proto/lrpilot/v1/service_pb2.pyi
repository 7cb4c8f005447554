from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Phase(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PHASE_UNSPECIFIED: _ClassVar[Phase]
    PHASE_LEARNING: _ClassVar[Phase]
    PHASE_SETTLED: _ClassVar[Phase]
    PHASE_DIVERGING: _ClassVar[Phase]

class Timing(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TIMING_UNSPECIFIED: _ClassVar[Timing]
    TIMING_DECIDED: _ClassVar[Timing]
    TIMING_DECIDING: _ClassVar[Timing]

class Presence(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRESENCE_UNSPECIFIED: _ClassVar[Presence]
    PRESENCE_LIVE: _ClassVar[Presence]
    PRESENCE_SILENT: _ClassVar[Presence]
    PRESENCE_CLOSED: _ClassVar[Presence]
PHASE_UNSPECIFIED: Phase
PHASE_LEARNING: Phase
PHASE_SETTLED: Phase
PHASE_DIVERGING: Phase
TIMING_UNSPECIFIED: Timing
TIMING_DECIDED: Timing
TIMING_DECIDING: Timing
PRESENCE_UNSPECIFIED: Presence
PRESENCE_LIVE: Presence
PRESENCE_SILENT: Presence
PRESENCE_CLOSED: Presence

class RunSpec(_message.Message):
    __slots__ = ("name", "controller", "options", "rate", "horizon", "min_rate", "max_rate", "average", "labels", "advise")
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONTROLLER_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    RATE_FIELD_NUMBER: _ClassVar[int]
    HORIZON_FIELD_NUMBER: _ClassVar[int]
    MIN_RATE_FIELD_NUMBER: _ClassVar[int]
    MAX_RATE_FIELD_NUMBER: _ClassVar[int]
    AVERAGE_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    ADVISE_FIELD_NUMBER: _ClassVar[int]
    name: str
    controller: str
    options: _containers.ScalarMap[str, str]
    rate: float
    horizon: int
    min_rate: float
    max_rate: float
    average: bool
    labels: _containers.ScalarMap[str, str]
    advise: bool
    def __init__(self, name: _Optional[str] = ..., controller: _Optional[str] = ..., options: _Optional[_Mapping[str, str]] = ..., rate: _Optional[float] = ..., horizon: _Optional[int] = ..., min_rate: _Optional[float] = ..., max_rate: _Optional[float] = ..., average: bool = ..., labels: _Optional[_Mapping[str, str]] = ..., advise: bool = ...) -> None: ...

class Pin(_message.Message):
    __slots__ = ("rate", "time")
    RATE_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    rate: float
    time: float
    def __init__(self, rate: _Optional[float] = ..., time: _Optional[float] = ...) -> None: ...

class Observation(_message.Message):
    __slots__ = ("run_id", "step", "consecutive", "pin", "distance", "anchor", "moved", "start_spread", "rate_estimate", "episode_return", "loss", "eval_loss", "kl", "stopped_early", "q_step", "applied_rate", "horizon", "params", "gradient", "context")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    CONSECUTIVE_FIELD_NUMBER: _ClassVar[int]
    PIN_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    ANCHOR_FIELD_NUMBER: _ClassVar[int]
    MOVED_FIELD_NUMBER: _ClassVar[int]
    START_SPREAD_FIELD_NUMBER: _ClassVar[int]
    RATE_ESTIMATE_FIELD_NUMBER: _ClassVar[int]
    EPISODE_RETURN_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    EVAL_LOSS_FIELD_NUMBER: _ClassVar[int]
    KL_FIELD_NUMBER: _ClassVar[int]
    STOPPED_EARLY_FIELD_NUMBER: _ClassVar[int]
    Q_STEP_FIELD_NUMBER: _ClassVar[int]
    APPLIED_RATE_FIELD_NUMBER: _ClassVar[int]
    HORIZON_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    GRADIENT_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    step: int
    consecutive: bool
    pin: Pin
    distance: float
    anchor: int
    moved: float
    start_spread: float
    rate_estimate: float
    episode_return: float
    loss: float
    eval_loss: float
    kl: float
    stopped_early: float
    q_step: float
    applied_rate: float
    horizon: int
    params: _containers.RepeatedScalarFieldContainer[float]
    gradient: _containers.RepeatedScalarFieldContainer[float]
    context: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, run_id: _Optional[str] = ..., step: _Optional[int] = ..., consecutive: bool = ..., pin: _Optional[_Union[Pin, _Mapping]] = ..., distance: _Optional[float] = ..., anchor: _Optional[int] = ..., moved: _Optional[float] = ..., start_spread: _Optional[float] = ..., rate_estimate: _Optional[float] = ..., episode_return: _Optional[float] = ..., loss: _Optional[float] = ..., eval_loss: _Optional[float] = ..., kl: _Optional[float] = ..., stopped_early: _Optional[float] = ..., q_step: _Optional[float] = ..., applied_rate: _Optional[float] = ..., horizon: _Optional[int] = ..., params: _Optional[_Iterable[float]] = ..., gradient: _Optional[_Iterable[float]] = ..., context: _Optional[_Iterable[float]] = ...) -> None: ...

class Decision(_message.Message):
    __slots__ = ("step", "rate", "reason", "anchor", "settled_since", "diagnostic", "threshold", "phase", "pinned", "snapshot", "error", "warning", "pin", "advice", "advice_basis")
    STEP_FIELD_NUMBER: _ClassVar[int]
    RATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    ANCHOR_FIELD_NUMBER: _ClassVar[int]
    SETTLED_SINCE_FIELD_NUMBER: _ClassVar[int]
    DIAGNOSTIC_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    PINNED_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    WARNING_FIELD_NUMBER: _ClassVar[int]
    PIN_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    ADVICE_BASIS_FIELD_NUMBER: _ClassVar[int]
    step: int
    rate: float
    reason: str
    anchor: int
    settled_since: int
    diagnostic: float
    threshold: float
    phase: Phase
    pinned: bool
    snapshot: bytes
    error: Refusal
    warning: str
    pin: Pin
    advice: float
    advice_basis: str
    def __init__(self, step: _Optional[int] = ..., rate: _Optional[float] = ..., reason: _Optional[str] = ..., anchor: _Optional[int] = ..., settled_since: _Optional[int] = ..., diagnostic: _Optional[float] = ..., threshold: _Optional[float] = ..., phase: _Optional[_Union[Phase, str]] = ..., pinned: bool = ..., snapshot: _Optional[bytes] = ..., error: _Optional[_Union[Refusal, _Mapping]] = ..., warning: _Optional[str] = ..., pin: _Optional[_Union[Pin, _Mapping]] = ..., advice: _Optional[float] = ..., advice_basis: _Optional[str] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("observation", "decision", "time")
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    DECISION_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    observation: Observation
    decision: Decision
    time: float
    def __init__(self, observation: _Optional[_Union[Observation, _Mapping]] = ..., decision: _Optional[_Union[Decision, _Mapping]] = ..., time: _Optional[float] = ...) -> None: ...

class OpenRunRequest(_message.Message):
    __slots__ = ("run_id", "spec", "snapshot", "steps", "parent_id", "parent_step", "pin")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    PARENT_ID_FIELD_NUMBER: _ClassVar[int]
    PARENT_STEP_FIELD_NUMBER: _ClassVar[int]
    PIN_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    spec: RunSpec
    snapshot: bytes
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    parent_id: str
    parent_step: int
    pin: Pin
    def __init__(self, run_id: _Optional[str] = ..., spec: _Optional[_Union[RunSpec, _Mapping]] = ..., snapshot: _Optional[bytes] = ..., steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., parent_id: _Optional[str] = ..., parent_step: _Optional[int] = ..., pin: _Optional[_Union[Pin, _Mapping]] = ...) -> None: ...

class OpenRunResponse(_message.Message):
    __slots__ = ("run_id", "spec", "decision", "vectors", "pin")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    DECISION_FIELD_NUMBER: _ClassVar[int]
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    PIN_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    spec: RunSpec
    decision: Decision
    vectors: _containers.RepeatedScalarFieldContainer[str]
    pin: Pin
    def __init__(self, run_id: _Optional[str] = ..., spec: _Optional[_Union[RunSpec, _Mapping]] = ..., decision: _Optional[_Union[Decision, _Mapping]] = ..., vectors: _Optional[_Iterable[str]] = ..., pin: _Optional[_Union[Pin, _Mapping]] = ...) -> None: ...

class StepSizeRequest(_message.Message):
    __slots__ = ("observations", "timing")
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    observations: _containers.RepeatedCompositeFieldContainer[Observation]
    timing: Timing
    def __init__(self, observations: _Optional[_Iterable[_Union[Observation, _Mapping]]] = ..., timing: _Optional[_Union[Timing, str]] = ...) -> None: ...

class StepSizeResponse(_message.Message):
    __slots__ = ("decisions",)
    DECISIONS_FIELD_NUMBER: _ClassVar[int]
    decisions: _containers.RepeatedCompositeFieldContainer[Decision]
    def __init__(self, decisions: _Optional[_Iterable[_Union[Decision, _Mapping]]] = ...) -> None: ...

class CloseRunRequest(_message.Message):
    __slots__ = ("run_id",)
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    def __init__(self, run_id: _Optional[str] = ...) -> None: ...

class CloseRunResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RunInfo(_message.Message):
    __slots__ = ("run_id", "spec", "parent_id", "parent_step", "created", "last_seen", "presence", "pinned_rate", "latest")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    PARENT_ID_FIELD_NUMBER: _ClassVar[int]
    PARENT_STEP_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    LAST_SEEN_FIELD_NUMBER: _ClassVar[int]
    PRESENCE_FIELD_NUMBER: _ClassVar[int]
    PINNED_RATE_FIELD_NUMBER: _ClassVar[int]
    LATEST_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    spec: RunSpec
    parent_id: str
    parent_step: int
    created: float
    last_seen: float
    presence: Presence
    pinned_rate: float
    latest: Step
    def __init__(self, run_id: _Optional[str] = ..., spec: _Optional[_Union[RunSpec, _Mapping]] = ..., parent_id: _Optional[str] = ..., parent_step: _Optional[int] = ..., created: _Optional[float] = ..., last_seen: _Optional[float] = ..., presence: _Optional[_Union[Presence, str]] = ..., pinned_rate: _Optional[float] = ..., latest: _Optional[_Union[Step, _Mapping]] = ...) -> None: ...

class ListRunsRequest(_message.Message):
    __slots__ = ("name", "name_contains", "controller", "presence", "seen_before", "page_size", "page_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NAME_CONTAINS_FIELD_NUMBER: _ClassVar[int]
    CONTROLLER_FIELD_NUMBER: _ClassVar[int]
    PRESENCE_FIELD_NUMBER: _ClassVar[int]
    SEEN_BEFORE_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    name_contains: str
    controller: str
    presence: Presence
    seen_before: float
    page_size: int
    page_token: str
    def __init__(self, name: _Optional[str] = ..., name_contains: _Optional[str] = ..., controller: _Optional[str] = ..., presence: _Optional[_Union[Presence, str]] = ..., seen_before: _Optional[float] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListRunsResponse(_message.Message):
    __slots__ = ("runs", "next_page_token")
    RUNS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[RunInfo]
    next_page_token: str
    def __init__(self, runs: _Optional[_Iterable[_Union[RunInfo, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class GetRunRequest(_message.Message):
    __slots__ = ("reference",)
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    reference: str
    def __init__(self, reference: _Optional[str] = ...) -> None: ...

class GetRunResponse(_message.Message):
    __slots__ = ("run",)
    RUN_FIELD_NUMBER: _ClassVar[int]
    run: RunInfo
    def __init__(self, run: _Optional[_Union[RunInfo, _Mapping]] = ...) -> None: ...

class ReadHistoryRequest(_message.Message):
    __slots__ = ("run_ids", "after_step")
    RUN_IDS_FIELD_NUMBER: _ClassVar[int]
    AFTER_STEP_FIELD_NUMBER: _ClassVar[int]
    run_ids: _containers.RepeatedScalarFieldContainer[str]
    after_step: int
    def __init__(self, run_ids: _Optional[_Iterable[str]] = ..., after_step: _Optional[int] = ...) -> None: ...

class ReadHistoryResponse(_message.Message):
    __slots__ = ("run_id", "steps")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    def __init__(self, run_id: _Optional[str] = ..., steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ...) -> None: ...

class SummarizeRunsRequest(_message.Message):
    __slots__ = ("run_ids", "timeline", "curves")
    RUN_IDS_FIELD_NUMBER: _ClassVar[int]
    TIMELINE_FIELD_NUMBER: _ClassVar[int]
    CURVES_FIELD_NUMBER: _ClassVar[int]
    run_ids: _containers.RepeatedScalarFieldContainer[str]
    timeline: bool
    curves: bool
    def __init__(self, run_ids: _Optional[_Iterable[str]] = ..., timeline: bool = ..., curves: bool = ...) -> None: ...

class SummarizeRunsResponse(_message.Message):
    __slots__ = ("summaries",)
    SUMMARIES_FIELD_NUMBER: _ClassVar[int]
    summaries: _containers.RepeatedCompositeFieldContainer[RunSummary]
    def __init__(self, summaries: _Optional[_Iterable[_Union[RunSummary, _Mapping]]] = ...) -> None: ...

class RunSummary(_message.Message):
    __slots__ = ("run_id", "recent", "settled_rate", "timeline", "timeline_sampled", "curves")
    class RecentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class CurvesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Curve
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Curve, _Mapping]] = ...) -> None: ...
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    RECENT_FIELD_NUMBER: _ClassVar[int]
    SETTLED_RATE_FIELD_NUMBER: _ClassVar[int]
    TIMELINE_FIELD_NUMBER: _ClassVar[int]
    TIMELINE_SAMPLED_FIELD_NUMBER: _ClassVar[int]
    CURVES_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    recent: _containers.ScalarMap[str, float]
    settled_rate: float
    timeline: _containers.RepeatedCompositeFieldContainer[Stretch]
    timeline_sampled: bool
    curves: _containers.MessageMap[str, Curve]
    def __init__(self, run_id: _Optional[str] = ..., recent: _Optional[_Mapping[str, float]] = ..., settled_rate: _Optional[float] = ..., timeline: _Optional[_Iterable[_Union[Stretch, _Mapping]]] = ..., timeline_sampled: bool = ..., curves: _Optional[_Mapping[str, Curve]] = ...) -> None: ...

class Stretch(_message.Message):
    __slots__ = ("first_step", "last_step", "reasons")
    class ReasonsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    FIRST_STEP_FIELD_NUMBER: _ClassVar[int]
    LAST_STEP_FIELD_NUMBER: _ClassVar[int]
    REASONS_FIELD_NUMBER: _ClassVar[int]
    first_step: int
    last_step: int
    reasons: _containers.ScalarMap[str, int]
    def __init__(self, first_step: _Optional[int] = ..., last_step: _Optional[int] = ..., reasons: _Optional[_Mapping[str, int]] = ...) -> None: ...

class Curve(_message.Message):
    __slots__ = ("steps", "values")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedScalarFieldContainer[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, steps: _Optional[_Iterable[int]] = ..., values: _Optional[_Iterable[float]] = ...) -> None: ...

class PinRunRequest(_message.Message):
    __slots__ = ("run_id", "rate")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    RATE_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    rate: float
    def __init__(self, run_id: _Optional[str] = ..., rate: _Optional[float] = ...) -> None: ...

class PinRunResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DeleteRunsRequest(_message.Message):
    __slots__ = ("run_ids",)
    RUN_IDS_FIELD_NUMBER: _ClassVar[int]
    run_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, run_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class DeleteRunsResponse(_message.Message):
    __slots__ = ("deleted_ids", "spared_ids")
    DELETED_IDS_FIELD_NUMBER: _ClassVar[int]
    SPARED_IDS_FIELD_NUMBER: _ClassVar[int]
    deleted_ids: _containers.RepeatedScalarFieldContainer[str]
    spared_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, deleted_ids: _Optional[_Iterable[str]] = ..., spared_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class ListPoliciesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class PolicyInfo(_message.Message):
    __slots__ = ("name", "digest", "metadata_json", "error")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    METADATA_JSON_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    name: str
    digest: str
    metadata_json: str
    error: str
    def __init__(self, name: _Optional[str] = ..., digest: _Optional[str] = ..., metadata_json: _Optional[str] = ..., error: _Optional[str] = ...) -> None: ...

class ListPoliciesResponse(_message.Message):
    __slots__ = ("policies",)
    POLICIES_FIELD_NUMBER: _ClassVar[int]
    policies: _containers.RepeatedCompositeFieldContainer[PolicyInfo]
    def __init__(self, policies: _Optional[_Iterable[_Union[PolicyInfo, _Mapping]]] = ...) -> None: ...
