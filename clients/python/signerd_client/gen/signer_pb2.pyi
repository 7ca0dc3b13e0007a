from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TryEnding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TRY_ENDING_UNSPECIFIED: _ClassVar[TryEnding]
    TRY_ENDING_DELIVERED: _ClassVar[TryEnding]
    TRY_ENDING_REFUSED: _ClassVar[TryEnding]
    TRY_ENDING_UNANSWERED: _ClassVar[TryEnding]
    TRY_ENDING_UNDECIDED: _ClassVar[TryEnding]

class ApprovalState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    APPROVAL_STATE_UNSPECIFIED: _ClassVar[ApprovalState]
    APPROVAL_STATE_PENDING: _ClassVar[ApprovalState]
    APPROVAL_STATE_APPROVED: _ClassVar[ApprovalState]
    APPROVAL_STATE_DENIED: _ClassVar[ApprovalState]
    APPROVAL_STATE_EXPIRED: _ClassVar[ApprovalState]
    APPROVAL_STATE_USED: _ClassVar[ApprovalState]
TRY_ENDING_UNSPECIFIED: TryEnding
TRY_ENDING_DELIVERED: TryEnding
TRY_ENDING_REFUSED: TryEnding
TRY_ENDING_UNANSWERED: TryEnding
TRY_ENDING_UNDECIDED: TryEnding
APPROVAL_STATE_UNSPECIFIED: ApprovalState
APPROVAL_STATE_PENDING: ApprovalState
APPROVAL_STATE_APPROVED: ApprovalState
APPROVAL_STATE_DENIED: ApprovalState
APPROVAL_STATE_EXPIRED: ApprovalState
APPROVAL_STATE_USED: ApprovalState

class Challenge(_message.Message):
    __slots__ = ("header", "body", "age_ms", "www_authenticate", "request_bytes")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    AGE_MS_FIELD_NUMBER: _ClassVar[int]
    WWW_AUTHENTICATE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_BYTES_FIELD_NUMBER: _ClassVar[int]
    header: str
    body: bytes
    age_ms: int
    www_authenticate: str
    request_bytes: int
    def __init__(self, header: _Optional[str] = ..., body: _Optional[bytes] = ..., age_ms: _Optional[int] = ..., www_authenticate: _Optional[str] = ..., request_bytes: _Optional[int] = ...) -> None: ...

class Terms(_message.Message):
    __slots__ = ("network", "asset", "payee", "amount")
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    ASSET_FIELD_NUMBER: _ClassVar[int]
    PAYEE_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    network: str
    asset: str
    payee: str
    amount: str
    def __init__(self, network: _Optional[str] = ..., asset: _Optional[str] = ..., payee: _Optional[str] = ..., amount: _Optional[str] = ...) -> None: ...

class Try(_message.Message):
    __slots__ = ("id", "client", "identity", "cookies", "id_from_key", "id_from_try")
    ID_FIELD_NUMBER: _ClassVar[int]
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    COOKIES_FIELD_NUMBER: _ClassVar[int]
    ID_FROM_KEY_FIELD_NUMBER: _ClassVar[int]
    ID_FROM_TRY_FIELD_NUMBER: _ClassVar[int]
    id: str
    client: str
    identity: str
    cookies: _containers.RepeatedScalarFieldContainer[str]
    id_from_key: bool
    id_from_try: bool
    def __init__(self, id: _Optional[str] = ..., client: _Optional[str] = ..., identity: _Optional[str] = ..., cookies: _Optional[_Iterable[str]] = ..., id_from_key: bool = ..., id_from_try: bool = ...) -> None: ...

class TryReport(_message.Message):
    __slots__ = ("of", "request_id", "ending", "settlement", "poll_urls", "job_done", "customer", "taken_back")
    OF_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    SETTLEMENT_FIELD_NUMBER: _ClassVar[int]
    POLL_URLS_FIELD_NUMBER: _ClassVar[int]
    JOB_DONE_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    TAKEN_BACK_FIELD_NUMBER: _ClassVar[int]
    of: Try
    request_id: str
    ending: TryEnding
    settlement: ReportSettlementRequest
    poll_urls: _containers.RepeatedScalarFieldContainer[str]
    job_done: bool
    customer: str
    taken_back: AuthorizeRequest
    def __init__(self, of: _Optional[_Union[Try, _Mapping]] = ..., request_id: _Optional[str] = ..., ending: _Optional[_Union[TryEnding, str]] = ..., settlement: _Optional[_Union[ReportSettlementRequest, _Mapping]] = ..., poll_urls: _Optional[_Iterable[str]] = ..., job_done: bool = ..., customer: _Optional[str] = ..., taken_back: _Optional[_Union[AuthorizeRequest, _Mapping]] = ...) -> None: ...

class AuthorizeRequest(_message.Message):
    __slots__ = ("request_id", "url", "challenge", "terms", "agent", "method", "body_hash", "reason", "labels", "max_amount", "context", "requote", "tool", "this_try", "reports", "caller_time", "customer", "trace_id")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    CHALLENGE_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    BODY_HASH_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    MAX_AMOUNT_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    REQUOTE_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    THIS_TRY_FIELD_NUMBER: _ClassVar[int]
    REPORTS_FIELD_NUMBER: _ClassVar[int]
    CALLER_TIME_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    url: str
    challenge: Challenge
    terms: Terms
    agent: str
    method: str
    body_hash: str
    reason: str
    labels: _containers.ScalarMap[str, str]
    max_amount: str
    context: str
    requote: bool
    tool: str
    this_try: Try
    reports: _containers.RepeatedCompositeFieldContainer[TryReport]
    caller_time: int
    customer: str
    trace_id: str
    def __init__(self, request_id: _Optional[str] = ..., url: _Optional[str] = ..., challenge: _Optional[_Union[Challenge, _Mapping]] = ..., terms: _Optional[_Union[Terms, _Mapping]] = ..., agent: _Optional[str] = ..., method: _Optional[str] = ..., body_hash: _Optional[str] = ..., reason: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., max_amount: _Optional[str] = ..., context: _Optional[str] = ..., requote: bool = ..., tool: _Optional[str] = ..., this_try: _Optional[_Union[Try, _Mapping]] = ..., reports: _Optional[_Iterable[_Union[TryReport, _Mapping]]] = ..., caller_time: _Optional[int] = ..., customer: _Optional[str] = ..., trace_id: _Optional[str] = ...) -> None: ...

class AuthorizeResponse(_message.Message):
    __slots__ = ("signed", "pending", "denied", "request_id", "signed_before", "goods_received", "polls", "watched", "customer")
    SIGNED_FIELD_NUMBER: _ClassVar[int]
    PENDING_FIELD_NUMBER: _ClassVar[int]
    DENIED_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SIGNED_BEFORE_FIELD_NUMBER: _ClassVar[int]
    GOODS_RECEIVED_FIELD_NUMBER: _ClassVar[int]
    POLLS_FIELD_NUMBER: _ClassVar[int]
    WATCHED_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    signed: Signed
    pending: Pending
    denied: Denied
    request_id: str
    signed_before: bool
    goods_received: bool
    polls: bool
    watched: bool
    customer: str
    def __init__(self, signed: _Optional[_Union[Signed, _Mapping]] = ..., pending: _Optional[_Union[Pending, _Mapping]] = ..., denied: _Optional[_Union[Denied, _Mapping]] = ..., request_id: _Optional[str] = ..., signed_before: bool = ..., goods_received: bool = ..., polls: bool = ..., watched: bool = ..., customer: _Optional[str] = ...) -> None: ...

class AuthorizeManyRequest(_message.Message):
    __slots__ = ("requests",)
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[AuthorizeRequest]
    def __init__(self, requests: _Optional[_Iterable[_Union[AuthorizeRequest, _Mapping]]] = ...) -> None: ...

class AuthorizeOutcome(_message.Message):
    __slots__ = ("index", "response", "status", "error")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    index: int
    response: AuthorizeResponse
    status: int
    error: str
    def __init__(self, index: _Optional[int] = ..., response: _Optional[_Union[AuthorizeResponse, _Mapping]] = ..., status: _Optional[int] = ..., error: _Optional[str] = ...) -> None: ...

class AuthorizeManyResponse(_message.Message):
    __slots__ = ("outcomes",)
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    outcomes: _containers.RepeatedCompositeFieldContainer[AuthorizeOutcome]
    def __init__(self, outcomes: _Optional[_Iterable[_Union[AuthorizeOutcome, _Mapping]]] = ...) -> None: ...

class TransferAuthorization(_message.Message):
    __slots__ = ("payer", "payee", "value", "valid_after", "valid_before", "nonce", "network", "asset", "domain_name", "domain_version", "facilitator")
    PAYER_FIELD_NUMBER: _ClassVar[int]
    PAYEE_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    VALID_AFTER_FIELD_NUMBER: _ClassVar[int]
    VALID_BEFORE_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    ASSET_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_NAME_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_VERSION_FIELD_NUMBER: _ClassVar[int]
    FACILITATOR_FIELD_NUMBER: _ClassVar[int]
    payer: str
    payee: str
    value: str
    valid_after: int
    valid_before: int
    nonce: str
    network: str
    asset: str
    domain_name: str
    domain_version: str
    facilitator: str
    def __init__(self, payer: _Optional[str] = ..., payee: _Optional[str] = ..., value: _Optional[str] = ..., valid_after: _Optional[int] = ..., valid_before: _Optional[int] = ..., nonce: _Optional[str] = ..., network: _Optional[str] = ..., asset: _Optional[str] = ..., domain_name: _Optional[str] = ..., domain_version: _Optional[str] = ..., facilitator: _Optional[str] = ...) -> None: ...

class Metered(_message.Message):
    __slots__ = ("ceiling_amount", "ceiling_cost", "seller_amount", "seller_cost", "proved_amount", "proved_cost", "has_permit")
    CEILING_AMOUNT_FIELD_NUMBER: _ClassVar[int]
    CEILING_COST_FIELD_NUMBER: _ClassVar[int]
    SELLER_AMOUNT_FIELD_NUMBER: _ClassVar[int]
    SELLER_COST_FIELD_NUMBER: _ClassVar[int]
    PROVED_AMOUNT_FIELD_NUMBER: _ClassVar[int]
    PROVED_COST_FIELD_NUMBER: _ClassVar[int]
    HAS_PERMIT_FIELD_NUMBER: _ClassVar[int]
    ceiling_amount: str
    ceiling_cost: str
    seller_amount: str
    seller_cost: str
    proved_amount: str
    proved_cost: str
    has_permit: bool
    def __init__(self, ceiling_amount: _Optional[str] = ..., ceiling_cost: _Optional[str] = ..., seller_amount: _Optional[str] = ..., seller_cost: _Optional[str] = ..., proved_amount: _Optional[str] = ..., proved_cost: _Optional[str] = ..., has_permit: bool = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ("payment_id", "policy_hash", "journal_head")
    PAYMENT_ID_FIELD_NUMBER: _ClassVar[int]
    POLICY_HASH_FIELD_NUMBER: _ClassVar[int]
    JOURNAL_HEAD_FIELD_NUMBER: _ClassVar[int]
    payment_id: str
    policy_hash: str
    journal_head: str
    def __init__(self, payment_id: _Optional[str] = ..., policy_hash: _Optional[str] = ..., journal_head: _Optional[str] = ...) -> None: ...

class Note(_message.Message):
    __slots__ = ("tag", "message")
    TAG_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    tag: str
    message: str
    def __init__(self, tag: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class Signed(_message.Message):
    __slots__ = ("eip3009", "upto", "signature", "payment_json", "header_name", "header_value", "receipt", "cost", "currency", "offer_index", "repeated", "warnings", "delivered", "metered")
    EIP3009_FIELD_NUMBER: _ClassVar[int]
    UPTO_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    PAYMENT_JSON_FIELD_NUMBER: _ClassVar[int]
    HEADER_NAME_FIELD_NUMBER: _ClassVar[int]
    HEADER_VALUE_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    CURRENCY_FIELD_NUMBER: _ClassVar[int]
    OFFER_INDEX_FIELD_NUMBER: _ClassVar[int]
    REPEATED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    DELIVERED_FIELD_NUMBER: _ClassVar[int]
    METERED_FIELD_NUMBER: _ClassVar[int]
    eip3009: TransferAuthorization
    upto: TransferAuthorization
    signature: str
    payment_json: str
    header_name: str
    header_value: str
    receipt: Receipt
    cost: str
    currency: str
    offer_index: int
    repeated: bool
    warnings: _containers.RepeatedCompositeFieldContainer[Note]
    delivered: bool
    metered: Metered
    def __init__(self, eip3009: _Optional[_Union[TransferAuthorization, _Mapping]] = ..., upto: _Optional[_Union[TransferAuthorization, _Mapping]] = ..., signature: _Optional[str] = ..., payment_json: _Optional[str] = ..., header_name: _Optional[str] = ..., header_value: _Optional[str] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ..., cost: _Optional[str] = ..., currency: _Optional[str] = ..., offer_index: _Optional[int] = ..., repeated: bool = ..., warnings: _Optional[_Iterable[_Union[Note, _Mapping]]] = ..., delivered: bool = ..., metered: _Optional[_Union[Metered, _Mapping]] = ...) -> None: ...

class Pending(_message.Message):
    __slots__ = ("approval_id", "code", "message", "expires_at", "holds")
    APPROVAL_ID_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    HOLDS_FIELD_NUMBER: _ClassVar[int]
    approval_id: str
    code: str
    message: str
    expires_at: int
    holds: _containers.RepeatedCompositeFieldContainer[Note]
    def __init__(self, approval_id: _Optional[str] = ..., code: _Optional[str] = ..., message: _Optional[str] = ..., expires_at: _Optional[int] = ..., holds: _Optional[_Iterable[_Union[Note, _Mapping]]] = ...) -> None: ...

class Denied(_message.Message):
    __slots__ = ("code", "tag", "message", "retry_at", "transaction", "nearest")
    CODE_FIELD_NUMBER: _ClassVar[int]
    TAG_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    RETRY_AT_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_FIELD_NUMBER: _ClassVar[int]
    NEAREST_FIELD_NUMBER: _ClassVar[int]
    code: str
    tag: str
    message: str
    retry_at: int
    transaction: str
    nearest: _containers.RepeatedCompositeFieldContainer[CatalogRoute]
    def __init__(self, code: _Optional[str] = ..., tag: _Optional[str] = ..., message: _Optional[str] = ..., retry_at: _Optional[int] = ..., transaction: _Optional[str] = ..., nearest: _Optional[_Iterable[_Union[CatalogRoute, _Mapping]]] = ...) -> None: ...

class InspectRequest(_message.Message):
    __slots__ = ("request_id", "url", "challenge", "terms", "payment_header", "agent", "method", "body_hash", "max_amount", "requote", "tool", "customer", "this_try")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    CHALLENGE_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    PAYMENT_HEADER_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    BODY_HASH_FIELD_NUMBER: _ClassVar[int]
    MAX_AMOUNT_FIELD_NUMBER: _ClassVar[int]
    REQUOTE_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    THIS_TRY_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    url: str
    challenge: Challenge
    terms: Terms
    payment_header: str
    agent: str
    method: str
    body_hash: str
    max_amount: str
    requote: bool
    tool: str
    customer: str
    this_try: Try
    def __init__(self, request_id: _Optional[str] = ..., url: _Optional[str] = ..., challenge: _Optional[_Union[Challenge, _Mapping]] = ..., terms: _Optional[_Union[Terms, _Mapping]] = ..., payment_header: _Optional[str] = ..., agent: _Optional[str] = ..., method: _Optional[str] = ..., body_hash: _Optional[str] = ..., max_amount: _Optional[str] = ..., requote: bool = ..., tool: _Optional[str] = ..., customer: _Optional[str] = ..., this_try: _Optional[_Union[Try, _Mapping]] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("index", "scheme", "terms", "readable", "symbol", "cost", "timeout_seconds", "denied", "warnings")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    SCHEME_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    READABLE_FIELD_NUMBER: _ClassVar[int]
    SYMBOL_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DENIED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    index: int
    scheme: str
    terms: Terms
    readable: bool
    symbol: str
    cost: str
    timeout_seconds: int
    denied: Denied
    warnings: _containers.RepeatedCompositeFieldContainer[Note]
    def __init__(self, index: _Optional[int] = ..., scheme: _Optional[str] = ..., terms: _Optional[_Union[Terms, _Mapping]] = ..., readable: bool = ..., symbol: _Optional[str] = ..., cost: _Optional[str] = ..., timeout_seconds: _Optional[int] = ..., denied: _Optional[_Union[Denied, _Mapping]] = ..., warnings: _Optional[_Iterable[_Union[Note, _Mapping]]] = ...) -> None: ...

class InspectResponse(_message.Message):
    __slots__ = ("allowed", "pending", "denied", "offers", "offer_index", "warnings", "x402_version", "origin", "payee_name", "description", "currency", "authorization")
    ALLOWED_FIELD_NUMBER: _ClassVar[int]
    PENDING_FIELD_NUMBER: _ClassVar[int]
    DENIED_FIELD_NUMBER: _ClassVar[int]
    OFFERS_FIELD_NUMBER: _ClassVar[int]
    OFFER_INDEX_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    X402_VERSION_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    PAYEE_NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    CURRENCY_FIELD_NUMBER: _ClassVar[int]
    AUTHORIZATION_FIELD_NUMBER: _ClassVar[int]
    allowed: bool
    pending: Pending
    denied: Denied
    offers: _containers.RepeatedCompositeFieldContainer[Offer]
    offer_index: int
    warnings: _containers.RepeatedCompositeFieldContainer[Note]
    x402_version: int
    origin: str
    payee_name: str
    description: str
    currency: str
    authorization: TransferAuthorization
    def __init__(self, allowed: bool = ..., pending: _Optional[_Union[Pending, _Mapping]] = ..., denied: _Optional[_Union[Denied, _Mapping]] = ..., offers: _Optional[_Iterable[_Union[Offer, _Mapping]]] = ..., offer_index: _Optional[int] = ..., warnings: _Optional[_Iterable[_Union[Note, _Mapping]]] = ..., x402_version: _Optional[int] = ..., origin: _Optional[str] = ..., payee_name: _Optional[str] = ..., description: _Optional[str] = ..., currency: _Optional[str] = ..., authorization: _Optional[_Union[TransferAuthorization, _Mapping]] = ...) -> None: ...

class WaitForApprovalRequest(_message.Message):
    __slots__ = ("approval_id", "agent", "timeout_seconds", "customer")
    APPROVAL_ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    approval_id: str
    agent: str
    timeout_seconds: int
    customer: str
    def __init__(self, approval_id: _Optional[str] = ..., agent: _Optional[str] = ..., timeout_seconds: _Optional[int] = ..., customer: _Optional[str] = ...) -> None: ...

class WaitForApprovalResponse(_message.Message):
    __slots__ = ("state", "expires_at")
    STATE_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    state: ApprovalState
    expires_at: int
    def __init__(self, state: _Optional[_Union[ApprovalState, str]] = ..., expires_at: _Optional[int] = ...) -> None: ...

class ReportSettlementRequest(_message.Message):
    __slots__ = ("payment_id", "agent", "success", "transaction", "error", "pending", "customer", "amount")
    PAYMENT_ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    PENDING_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    payment_id: str
    agent: str
    success: bool
    transaction: str
    error: str
    pending: bool
    customer: str
    amount: str
    def __init__(self, payment_id: _Optional[str] = ..., agent: _Optional[str] = ..., success: bool = ..., transaction: _Optional[str] = ..., error: _Optional[str] = ..., pending: bool = ..., customer: _Optional[str] = ..., amount: _Optional[str] = ...) -> None: ...

class ReportSettlementResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ReportTriesRequest(_message.Message):
    __slots__ = ("agent", "reports")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    REPORTS_FIELD_NUMBER: _ClassVar[int]
    agent: str
    reports: _containers.RepeatedCompositeFieldContainer[TryReport]
    def __init__(self, agent: _Optional[str] = ..., reports: _Optional[_Iterable[_Union[TryReport, _Mapping]]] = ...) -> None: ...

class ReportTriesResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class KeepTriesRequest(_message.Message):
    __slots__ = ("agent", "client")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    agent: str
    client: str
    def __init__(self, agent: _Optional[str] = ..., client: _Optional[str] = ...) -> None: ...

class KeepTriesResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = ("agent", "customer")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    agent: str
    customer: str
    def __init__(self, agent: _Optional[str] = ..., customer: _Optional[str] = ...) -> None: ...

class Budget(_message.Message):
    __slots__ = ("scope", "window", "limit", "spent", "left")
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    LEFT_FIELD_NUMBER: _ClassVar[int]
    scope: str
    window: str
    limit: str
    spent: str
    left: str
    def __init__(self, scope: _Optional[str] = ..., window: _Optional[str] = ..., limit: _Optional[str] = ..., spent: _Optional[str] = ..., left: _Optional[str] = ...) -> None: ...

class Pin(_message.Message):
    __slots__ = ("name", "origin", "pay_to", "category", "max_payment", "sign_in", "schemes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    PAY_TO_FIELD_NUMBER: _ClassVar[int]
    CATEGORY_FIELD_NUMBER: _ClassVar[int]
    MAX_PAYMENT_FIELD_NUMBER: _ClassVar[int]
    SIGN_IN_FIELD_NUMBER: _ClassVar[int]
    SCHEMES_FIELD_NUMBER: _ClassVar[int]
    name: str
    origin: str
    pay_to: _containers.RepeatedScalarFieldContainer[str]
    category: str
    max_payment: str
    sign_in: bool
    schemes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., origin: _Optional[str] = ..., pay_to: _Optional[_Iterable[str]] = ..., category: _Optional[str] = ..., max_payment: _Optional[str] = ..., sign_in: bool = ..., schemes: _Optional[_Iterable[str]] = ...) -> None: ...

class GetStatusResponse(_message.Message):
    __slots__ = ("agent", "address", "active", "frozen", "currency", "max_payment", "approval_at", "budgets", "pins", "asks_about_unknown_payees", "networks", "assets", "purpose", "policy_hash", "approvals_waiting", "expires_at", "confirms_on_device", "team", "task", "inactive", "held_pins", "customer", "has_customers", "viewer", "funds")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_FIELD_NUMBER: _ClassVar[int]
    FROZEN_FIELD_NUMBER: _ClassVar[int]
    CURRENCY_FIELD_NUMBER: _ClassVar[int]
    MAX_PAYMENT_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_AT_FIELD_NUMBER: _ClassVar[int]
    BUDGETS_FIELD_NUMBER: _ClassVar[int]
    PINS_FIELD_NUMBER: _ClassVar[int]
    ASKS_ABOUT_UNKNOWN_PAYEES_FIELD_NUMBER: _ClassVar[int]
    NETWORKS_FIELD_NUMBER: _ClassVar[int]
    ASSETS_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    POLICY_HASH_FIELD_NUMBER: _ClassVar[int]
    APPROVALS_WAITING_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    CONFIRMS_ON_DEVICE_FIELD_NUMBER: _ClassVar[int]
    TEAM_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    INACTIVE_FIELD_NUMBER: _ClassVar[int]
    HELD_PINS_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    HAS_CUSTOMERS_FIELD_NUMBER: _ClassVar[int]
    VIEWER_FIELD_NUMBER: _ClassVar[int]
    FUNDS_FIELD_NUMBER: _ClassVar[int]
    agent: str
    address: str
    active: bool
    frozen: bool
    currency: str
    max_payment: str
    approval_at: str
    budgets: _containers.RepeatedCompositeFieldContainer[Budget]
    pins: _containers.RepeatedCompositeFieldContainer[Pin]
    asks_about_unknown_payees: bool
    networks: _containers.RepeatedScalarFieldContainer[str]
    assets: _containers.RepeatedScalarFieldContainer[str]
    purpose: str
    policy_hash: str
    approvals_waiting: int
    expires_at: int
    confirms_on_device: bool
    team: str
    task: Task
    inactive: Denied
    held_pins: _containers.RepeatedCompositeFieldContainer[Pin]
    customer: Customer
    has_customers: bool
    viewer: bool
    funds: _containers.RepeatedCompositeFieldContainer[Funds]
    def __init__(self, agent: _Optional[str] = ..., address: _Optional[str] = ..., active: bool = ..., frozen: bool = ..., currency: _Optional[str] = ..., max_payment: _Optional[str] = ..., approval_at: _Optional[str] = ..., budgets: _Optional[_Iterable[_Union[Budget, _Mapping]]] = ..., pins: _Optional[_Iterable[_Union[Pin, _Mapping]]] = ..., asks_about_unknown_payees: bool = ..., networks: _Optional[_Iterable[str]] = ..., assets: _Optional[_Iterable[str]] = ..., purpose: _Optional[str] = ..., policy_hash: _Optional[str] = ..., approvals_waiting: _Optional[int] = ..., expires_at: _Optional[int] = ..., confirms_on_device: bool = ..., team: _Optional[str] = ..., task: _Optional[_Union[Task, _Mapping]] = ..., inactive: _Optional[_Union[Denied, _Mapping]] = ..., held_pins: _Optional[_Iterable[_Union[Pin, _Mapping]]] = ..., customer: _Optional[_Union[Customer, _Mapping]] = ..., has_customers: bool = ..., viewer: bool = ..., funds: _Optional[_Iterable[_Union[Funds, _Mapping]]] = ...) -> None: ...

class GetCatalogRequest(_message.Message):
    __slots__ = ("agent", "customer", "search", "payee", "page_token")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    PAYEE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    agent: str
    customer: str
    search: str
    payee: str
    page_token: str
    def __init__(self, agent: _Optional[str] = ..., customer: _Optional[str] = ..., search: _Optional[str] = ..., payee: _Optional[str] = ..., page_token: _Optional[str] = ...) -> None: ...

class RouteInput(_message.Message):
    __slots__ = ("name", "place", "type", "required")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_FIELD_NUMBER: _ClassVar[int]
    name: str
    place: str
    type: str
    required: bool
    def __init__(self, name: _Optional[str] = ..., place: _Optional[str] = ..., type: _Optional[str] = ..., required: bool = ...) -> None: ...

class PriceGap(_message.Message):
    __slots__ = ("above", "below")
    ABOVE_FIELD_NUMBER: _ClassVar[int]
    BELOW_FIELD_NUMBER: _ClassVar[int]
    above: str
    below: str
    def __init__(self, above: _Optional[str] = ..., below: _Optional[str] = ...) -> None: ...

class CatalogRoute(_message.Message):
    __slots__ = ("payee", "pattern", "method", "path", "url", "tool", "about", "inputs", "max_price", "listed_price", "needs_approval", "approval_from", "denied_between")
    PAYEE_FIELD_NUMBER: _ClassVar[int]
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    ABOUT_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    MAX_PRICE_FIELD_NUMBER: _ClassVar[int]
    LISTED_PRICE_FIELD_NUMBER: _ClassVar[int]
    NEEDS_APPROVAL_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_FROM_FIELD_NUMBER: _ClassVar[int]
    DENIED_BETWEEN_FIELD_NUMBER: _ClassVar[int]
    payee: str
    pattern: str
    method: str
    path: str
    url: str
    tool: str
    about: str
    inputs: _containers.RepeatedCompositeFieldContainer[RouteInput]
    max_price: str
    listed_price: str
    needs_approval: bool
    approval_from: str
    denied_between: PriceGap
    def __init__(self, payee: _Optional[str] = ..., pattern: _Optional[str] = ..., method: _Optional[str] = ..., path: _Optional[str] = ..., url: _Optional[str] = ..., tool: _Optional[str] = ..., about: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[RouteInput, _Mapping]]] = ..., max_price: _Optional[str] = ..., listed_price: _Optional[str] = ..., needs_approval: bool = ..., approval_from: _Optional[str] = ..., denied_between: _Optional[_Union[PriceGap, _Mapping]] = ...) -> None: ...

class CatalogPayee(_message.Message):
    __slots__ = ("name", "origin", "about", "category", "left", "sign_in", "total", "routes", "schemes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    ABOUT_FIELD_NUMBER: _ClassVar[int]
    CATEGORY_FIELD_NUMBER: _ClassVar[int]
    LEFT_FIELD_NUMBER: _ClassVar[int]
    SIGN_IN_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    ROUTES_FIELD_NUMBER: _ClassVar[int]
    SCHEMES_FIELD_NUMBER: _ClassVar[int]
    name: str
    origin: str
    about: str
    category: str
    left: str
    sign_in: bool
    total: int
    routes: _containers.RepeatedCompositeFieldContainer[CatalogRoute]
    schemes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., origin: _Optional[str] = ..., about: _Optional[str] = ..., category: _Optional[str] = ..., left: _Optional[str] = ..., sign_in: bool = ..., total: _Optional[int] = ..., routes: _Optional[_Iterable[_Union[CatalogRoute, _Mapping]]] = ..., schemes: _Optional[_Iterable[str]] = ...) -> None: ...

class GetCatalogResponse(_message.Message):
    __slots__ = ("agent", "customer", "task", "currency", "left", "total", "total_payees", "next_page_token", "asks_about_unknown_payees", "inactive", "payees", "wallet_is_low")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    CURRENCY_FIELD_NUMBER: _ClassVar[int]
    LEFT_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    TOTAL_PAYEES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    ASKS_ABOUT_UNKNOWN_PAYEES_FIELD_NUMBER: _ClassVar[int]
    INACTIVE_FIELD_NUMBER: _ClassVar[int]
    PAYEES_FIELD_NUMBER: _ClassVar[int]
    WALLET_IS_LOW_FIELD_NUMBER: _ClassVar[int]
    agent: str
    customer: str
    task: str
    currency: str
    left: str
    total: int
    total_payees: int
    next_page_token: str
    asks_about_unknown_payees: bool
    inactive: Denied
    payees: _containers.RepeatedCompositeFieldContainer[CatalogPayee]
    wallet_is_low: bool
    def __init__(self, agent: _Optional[str] = ..., customer: _Optional[str] = ..., task: _Optional[str] = ..., currency: _Optional[str] = ..., left: _Optional[str] = ..., total: _Optional[int] = ..., total_payees: _Optional[int] = ..., next_page_token: _Optional[str] = ..., asks_about_unknown_payees: bool = ..., inactive: _Optional[_Union[Denied, _Mapping]] = ..., payees: _Optional[_Iterable[_Union[CatalogPayee, _Mapping]]] = ..., wallet_is_low: bool = ...) -> None: ...

class Funds(_message.Message):
    __slots__ = ("network", "asset", "symbol", "available", "blocked")
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    ASSET_FIELD_NUMBER: _ClassVar[int]
    SYMBOL_FIELD_NUMBER: _ClassVar[int]
    AVAILABLE_FIELD_NUMBER: _ClassVar[int]
    BLOCKED_FIELD_NUMBER: _ClassVar[int]
    network: str
    asset: str
    symbol: str
    available: str
    blocked: bool
    def __init__(self, network: _Optional[str] = ..., asset: _Optional[str] = ..., symbol: _Optional[str] = ..., available: _Optional[str] = ..., blocked: bool = ...) -> None: ...

class ListPaymentsRequest(_message.Message):
    __slots__ = ("agent", "page_size", "page_token", "customer", "month", "since", "until", "task", "labels", "since_day", "until_day")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    AGENT_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    MONTH_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    SINCE_DAY_FIELD_NUMBER: _ClassVar[int]
    UNTIL_DAY_FIELD_NUMBER: _ClassVar[int]
    agent: str
    page_size: int
    page_token: str
    customer: str
    month: str
    since: int
    until: int
    task: str
    labels: _containers.ScalarMap[str, str]
    since_day: str
    until_day: str
    def __init__(self, agent: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., customer: _Optional[str] = ..., month: _Optional[str] = ..., since: _Optional[int] = ..., until: _Optional[int] = ..., task: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., since_day: _Optional[str] = ..., until_day: _Optional[str] = ...) -> None: ...

class Payment(_message.Message):
    __slots__ = ("payment_id", "request_id", "at", "state", "origin", "method", "path", "terms", "cost", "valid_before", "transaction", "reason", "labels", "task", "spent", "customer", "trace_id", "metered")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PAYMENT_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    VALID_BEFORE_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    METERED_FIELD_NUMBER: _ClassVar[int]
    payment_id: str
    request_id: str
    at: int
    state: str
    origin: str
    method: str
    path: str
    terms: Terms
    cost: str
    valid_before: int
    transaction: str
    reason: str
    labels: _containers.ScalarMap[str, str]
    task: str
    spent: str
    customer: str
    trace_id: str
    metered: Metered
    def __init__(self, payment_id: _Optional[str] = ..., request_id: _Optional[str] = ..., at: _Optional[int] = ..., state: _Optional[str] = ..., origin: _Optional[str] = ..., method: _Optional[str] = ..., path: _Optional[str] = ..., terms: _Optional[_Union[Terms, _Mapping]] = ..., cost: _Optional[str] = ..., valid_before: _Optional[int] = ..., transaction: _Optional[str] = ..., reason: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., task: _Optional[str] = ..., spent: _Optional[str] = ..., customer: _Optional[str] = ..., trace_id: _Optional[str] = ..., metered: _Optional[_Union[Metered, _Mapping]] = ...) -> None: ...

class ListPaymentsResponse(_message.Message):
    __slots__ = ("payments", "next_page_token", "archived_before")
    PAYMENTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    ARCHIVED_BEFORE_FIELD_NUMBER: _ClassVar[int]
    payments: _containers.RepeatedCompositeFieldContainer[Payment]
    next_page_token: str
    archived_before: int
    def __init__(self, payments: _Optional[_Iterable[_Union[Payment, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., archived_before: _Optional[int] = ...) -> None: ...

class FreezeRequest(_message.Message):
    __slots__ = ("agent", "payee", "team", "reason", "customer")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    PAYEE_FIELD_NUMBER: _ClassVar[int]
    TEAM_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    agent: str
    payee: str
    team: str
    reason: str
    customer: str
    def __init__(self, agent: _Optional[str] = ..., payee: _Optional[str] = ..., team: _Optional[str] = ..., reason: _Optional[str] = ..., customer: _Optional[str] = ...) -> None: ...

class FreezeResponse(_message.Message):
    __slots__ = ("spendable_count", "spendable_cost", "spendable_until")
    SPENDABLE_COUNT_FIELD_NUMBER: _ClassVar[int]
    SPENDABLE_COST_FIELD_NUMBER: _ClassVar[int]
    SPENDABLE_UNTIL_FIELD_NUMBER: _ClassVar[int]
    spendable_count: int
    spendable_cost: str
    spendable_until: int
    def __init__(self, spendable_count: _Optional[int] = ..., spendable_cost: _Optional[str] = ..., spendable_until: _Optional[int] = ...) -> None: ...

class Routes(_message.Message):
    __slots__ = ("prices",)
    class PricesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PRICES_FIELD_NUMBER: _ClassVar[int]
    prices: _containers.ScalarMap[str, str]
    def __init__(self, prices: _Optional[_Mapping[str, str]] = ...) -> None: ...

class TaskTerms(_message.Message):
    __slots__ = ("budget", "payees", "prices", "unlisted", "max_payment", "max_payments", "purpose", "labels")
    class PricesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Routes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Routes, _Mapping]] = ...) -> None: ...
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    PAYEES_FIELD_NUMBER: _ClassVar[int]
    PRICES_FIELD_NUMBER: _ClassVar[int]
    UNLISTED_FIELD_NUMBER: _ClassVar[int]
    MAX_PAYMENT_FIELD_NUMBER: _ClassVar[int]
    MAX_PAYMENTS_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    budget: str
    payees: _containers.RepeatedScalarFieldContainer[str]
    prices: _containers.MessageMap[str, Routes]
    unlisted: str
    max_payment: str
    max_payments: int
    purpose: str
    labels: _containers.ScalarMap[str, str]
    def __init__(self, budget: _Optional[str] = ..., payees: _Optional[_Iterable[str]] = ..., prices: _Optional[_Mapping[str, Routes]] = ..., unlisted: _Optional[str] = ..., max_payment: _Optional[str] = ..., max_payments: _Optional[int] = ..., purpose: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class OpenTaskRequest(_message.Message):
    __slots__ = ("agent", "terms", "expires_after", "task_id", "holder", "customer")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AFTER_FIELD_NUMBER: _ClassVar[int]
    TASK_ID_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    agent: str
    terms: TaskTerms
    expires_after: str
    task_id: str
    holder: str
    customer: str
    def __init__(self, agent: _Optional[str] = ..., terms: _Optional[_Union[TaskTerms, _Mapping]] = ..., expires_after: _Optional[str] = ..., task_id: _Optional[str] = ..., holder: _Optional[str] = ..., customer: _Optional[str] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("id", "task_id", "agent", "parent", "terms", "opened_at", "expires_at", "open", "spent", "left", "payments", "customer")
    ID_FIELD_NUMBER: _ClassVar[int]
    TASK_ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    OPENED_AT_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    OPEN_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    LEFT_FIELD_NUMBER: _ClassVar[int]
    PAYMENTS_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    id: str
    task_id: str
    agent: str
    parent: str
    terms: TaskTerms
    opened_at: int
    expires_at: int
    open: bool
    spent: str
    left: str
    payments: int
    customer: str
    def __init__(self, id: _Optional[str] = ..., task_id: _Optional[str] = ..., agent: _Optional[str] = ..., parent: _Optional[str] = ..., terms: _Optional[_Union[TaskTerms, _Mapping]] = ..., opened_at: _Optional[int] = ..., expires_at: _Optional[int] = ..., open: bool = ..., spent: _Optional[str] = ..., left: _Optional[str] = ..., payments: _Optional[int] = ..., customer: _Optional[str] = ...) -> None: ...

class OpenTaskResponse(_message.Message):
    __slots__ = ("task", "credential")
    TASK_FIELD_NUMBER: _ClassVar[int]
    CREDENTIAL_FIELD_NUMBER: _ClassVar[int]
    task: Task
    credential: str
    def __init__(self, task: _Optional[_Union[Task, _Mapping]] = ..., credential: _Optional[str] = ...) -> None: ...

class CloseTaskRequest(_message.Message):
    __slots__ = ("agent", "id", "holder", "customer")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    agent: str
    id: str
    holder: str
    customer: str
    def __init__(self, agent: _Optional[str] = ..., id: _Optional[str] = ..., holder: _Optional[str] = ..., customer: _Optional[str] = ...) -> None: ...

class CloseTaskResponse(_message.Message):
    __slots__ = ("task", "spendable_count", "spendable_cost", "spendable_until", "spent_at", "currency")
    class SpentAtEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    TASK_FIELD_NUMBER: _ClassVar[int]
    SPENDABLE_COUNT_FIELD_NUMBER: _ClassVar[int]
    SPENDABLE_COST_FIELD_NUMBER: _ClassVar[int]
    SPENDABLE_UNTIL_FIELD_NUMBER: _ClassVar[int]
    SPENT_AT_FIELD_NUMBER: _ClassVar[int]
    CURRENCY_FIELD_NUMBER: _ClassVar[int]
    task: Task
    spendable_count: int
    spendable_cost: str
    spendable_until: int
    spent_at: _containers.ScalarMap[str, str]
    currency: str
    def __init__(self, task: _Optional[_Union[Task, _Mapping]] = ..., spendable_count: _Optional[int] = ..., spendable_cost: _Optional[str] = ..., spendable_until: _Optional[int] = ..., spent_at: _Optional[_Mapping[str, str]] = ..., currency: _Optional[str] = ...) -> None: ...

class ListTasksRequest(_message.Message):
    __slots__ = ("agent", "page_size", "page_token", "customer")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    agent: str
    page_size: int
    page_token: str
    customer: str
    def __init__(self, agent: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., customer: _Optional[str] = ...) -> None: ...

class ListTasksResponse(_message.Message):
    __slots__ = ("tasks", "next_page_token")
    TASKS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    tasks: _containers.RepeatedCompositeFieldContainer[Task]
    next_page_token: str
    def __init__(self, tasks: _Optional[_Iterable[_Union[Task, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class SignInRequest(_message.Message):
    __slots__ = ("url", "challenge", "agent", "caller_time", "customer", "method", "tool")
    URL_FIELD_NUMBER: _ClassVar[int]
    CHALLENGE_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    CALLER_TIME_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    url: str
    challenge: Challenge
    agent: str
    caller_time: int
    customer: str
    method: str
    tool: str
    def __init__(self, url: _Optional[str] = ..., challenge: _Optional[_Union[Challenge, _Mapping]] = ..., agent: _Optional[str] = ..., caller_time: _Optional[int] = ..., customer: _Optional[str] = ..., method: _Optional[str] = ..., tool: _Optional[str] = ...) -> None: ...

class SignedIn(_message.Message):
    __slots__ = ("header_name", "header_value", "expires_at")
    HEADER_NAME_FIELD_NUMBER: _ClassVar[int]
    HEADER_VALUE_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    header_name: str
    header_value: str
    expires_at: int
    def __init__(self, header_name: _Optional[str] = ..., header_value: _Optional[str] = ..., expires_at: _Optional[int] = ...) -> None: ...

class SignInResponse(_message.Message):
    __slots__ = ("signed", "denied")
    SIGNED_FIELD_NUMBER: _ClassVar[int]
    DENIED_FIELD_NUMBER: _ClassVar[int]
    signed: SignedIn
    denied: Denied
    def __init__(self, signed: _Optional[_Union[SignedIn, _Mapping]] = ..., denied: _Optional[_Union[Denied, _Mapping]] = ...) -> None: ...

class Table(_message.Message):
    __slots__ = ("entries",)
    class EntriesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.ScalarMap[str, str]
    def __init__(self, entries: _Optional[_Mapping[str, str]] = ...) -> None: ...

class SetCustomerRequest(_message.Message):
    __slots__ = ("agent", "customer", "budgets", "active", "labels")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    BUDGETS_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    agent: str
    customer: str
    budgets: Table
    active: bool
    labels: Table
    def __init__(self, agent: _Optional[str] = ..., customer: _Optional[str] = ..., budgets: _Optional[_Union[Table, _Mapping]] = ..., active: bool = ..., labels: _Optional[_Union[Table, _Mapping]] = ...) -> None: ...

class Customer(_message.Message):
    __slots__ = ("name", "agent", "active", "frozen", "budgets", "used_percent", "labels", "created_at")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_FIELD_NUMBER: _ClassVar[int]
    FROZEN_FIELD_NUMBER: _ClassVar[int]
    BUDGETS_FIELD_NUMBER: _ClassVar[int]
    USED_PERCENT_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_FIELD_NUMBER: _ClassVar[int]
    name: str
    agent: str
    active: bool
    frozen: bool
    budgets: _containers.RepeatedCompositeFieldContainer[Budget]
    used_percent: int
    labels: _containers.ScalarMap[str, str]
    created_at: int
    def __init__(self, name: _Optional[str] = ..., agent: _Optional[str] = ..., active: bool = ..., frozen: bool = ..., budgets: _Optional[_Iterable[_Union[Budget, _Mapping]]] = ..., used_percent: _Optional[int] = ..., labels: _Optional[_Mapping[str, str]] = ..., created_at: _Optional[int] = ...) -> None: ...

class SetCustomerResponse(_message.Message):
    __slots__ = ("customer", "currency")
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    CURRENCY_FIELD_NUMBER: _ClassVar[int]
    customer: Customer
    currency: str
    def __init__(self, customer: _Optional[_Union[Customer, _Mapping]] = ..., currency: _Optional[str] = ...) -> None: ...

class ListCustomersRequest(_message.Message):
    __slots__ = ("agent", "page_size", "page_token", "min_used_percent")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    MIN_USED_PERCENT_FIELD_NUMBER: _ClassVar[int]
    agent: str
    page_size: int
    page_token: str
    min_used_percent: int
    def __init__(self, agent: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., min_used_percent: _Optional[int] = ...) -> None: ...

class ListCustomersResponse(_message.Message):
    __slots__ = ("customers", "next_page_token", "currency")
    CUSTOMERS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    CURRENCY_FIELD_NUMBER: _ClassVar[int]
    customers: _containers.RepeatedCompositeFieldContainer[Customer]
    next_page_token: str
    currency: str
    def __init__(self, customers: _Optional[_Iterable[_Union[Customer, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., currency: _Optional[str] = ...) -> None: ...

class SpendingRequest(_message.Message):
    __slots__ = ("agent", "customer", "month", "by")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    CUSTOMER_FIELD_NUMBER: _ClassVar[int]
    MONTH_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    agent: str
    customer: str
    month: str
    by: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, agent: _Optional[str] = ..., customer: _Optional[str] = ..., month: _Optional[str] = ..., by: _Optional[_Iterable[str]] = ...) -> None: ...

class SpendingLine(_message.Message):
    __slots__ = ("keys", "sources", "payments", "settled", "unsettled", "recorded", "spent", "purpose")
    class KeysEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class SourcesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    KEYS_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    PAYMENTS_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    UNSETTLED_FIELD_NUMBER: _ClassVar[int]
    RECORDED_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.ScalarMap[str, str]
    sources: _containers.ScalarMap[str, str]
    payments: int
    settled: str
    unsettled: str
    recorded: str
    spent: str
    purpose: str
    def __init__(self, keys: _Optional[_Mapping[str, str]] = ..., sources: _Optional[_Mapping[str, str]] = ..., payments: _Optional[int] = ..., settled: _Optional[str] = ..., unsettled: _Optional[str] = ..., recorded: _Optional[str] = ..., spent: _Optional[str] = ..., purpose: _Optional[str] = ...) -> None: ...

class SpendingResponse(_message.Message):
    __slots__ = ("lines", "total", "month", "timezone", "currency", "by", "archived_before")
    LINES_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    MONTH_FIELD_NUMBER: _ClassVar[int]
    TIMEZONE_FIELD_NUMBER: _ClassVar[int]
    CURRENCY_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    ARCHIVED_BEFORE_FIELD_NUMBER: _ClassVar[int]
    lines: _containers.RepeatedCompositeFieldContainer[SpendingLine]
    total: SpendingLine
    month: str
    timezone: str
    currency: str
    by: _containers.RepeatedScalarFieldContainer[str]
    archived_before: int
    def __init__(self, lines: _Optional[_Iterable[_Union[SpendingLine, _Mapping]]] = ..., total: _Optional[_Union[SpendingLine, _Mapping]] = ..., month: _Optional[str] = ..., timezone: _Optional[str] = ..., currency: _Optional[str] = ..., by: _Optional[_Iterable[str]] = ..., archived_before: _Optional[int] = ...) -> None: ...
