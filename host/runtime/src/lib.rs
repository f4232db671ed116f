//! Deployments and their sessions: dispatch, instances, delivery and background work.
//!
//! A [`Runtime`] holds the store and the sandbox, and [`Runtime::deploy`] makes a [`Deployment`].
//! A transport opens a [`Session`], hands it each message with [`Session::receive`], and writes out
//! whatever arrives through its [`Outlet`]. This crate knows no transport. A caller inside the
//! process uses [`Session::request`] instead.
//!
//! | Folder | Job |
//! |---|---|
//! | `deployment` | Releases, approval, loading, and running a call into a guest |
//! | `session` | The handshake, cancelling, replicas, and the guard that enforces grants |
//! | `backend` | What answers a request: a native plugin, a relayed server or a whole tenant |
//! | `delivery` | What the host sends unasked: the outbox, channels and inference requests |
//! | `background` | Timers, requests, sockets and webhooks, for which no agent waits |
//!
//! Internal to Vivarium: this API changes without notice.

mod audit;
mod authority;
mod backend;
mod background;
mod backoff;
mod delivery;
mod deployment;
mod describe;
mod members;
mod missing_variables;
mod reserved_folders;
mod runtime;
mod schema;
mod session;
mod sharing;
mod stop_signal;
mod traces;

pub use audit::CALL_DURATIONS;
pub use backend::{PendingSession, TenantDeployments, mirrored_arguments_in_tenant};
pub use background::{
    Delivered, Delivery, Unverified, Verifier, Webhook, WebhookError, WebhookTokens,
};
pub use delivery::callbacks::{
    CallbackFailure, CallbackHost, CallbackSpec, CallbackStatus, Callbacks, Caller, Credential,
    Custodian, DeliveryReport, DeliverySpec, DeliveryTarget, InvalidSigningKey, SigningKey,
    StdioCustodian,
};
pub use delivery::occurrence::{InvalidTagFilter, TagFilter};
pub use delivery::plain::is_host_tool;
pub use deployment::{DeployError, Deployment, OpenSession, Spec, StoredFile, WorkStatus};
pub use describe::{DescribeError, describe};
pub use missing_variables::MissingVariable;
pub use reserved_folders::resolve;
pub use runtime::Runtime;
pub use session::{Found, Replica, Replicas, Unsaved};
pub use session::{Handled, HostMessage, Outgoing, Outlet, Session, SessionOptions, Throttle};
pub use sharing::WeakMap;
pub use traces::{continue_trace, is_tracing, trace_with};
pub use vivarium_egress::{GrantDocument, OwnAddress, Secrets};
pub use vivarium_quota::{Account, ConnectionSlot, Counts, Held, HostCapacity, Load, SlowUpload};
pub use vivarium_quota::{Weigh, parsing_overhead};
pub use vivarium_sandbox::{Denied, Journal, Level};
pub use vivarium_sandbox::{HttpRequest, HttpResponse};
pub use vivarium_store::{BlobReader, SubscriberId, random_id};
pub use vivarium_store::{Freshness, Moment, SessionKey};
