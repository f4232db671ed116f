//! Deployments and their sessions: dispatch, instances, delivery and background work.
//!
//! A [`Runtime`] holds the store and the sandbox, and [`Runtime::deploy`] makes a [`Deployment`].
//! A transport opens a [`Session`] on one, hands it each message with [`Session::receive`], and
//! writes out whatever arrives through its [`Outlet`]. This crate knows no transport.
//!
//! Internal to Vivarium: this API changes without notice.

mod approval;
mod authority;
mod background;
mod backoff;
mod catalog;
mod deployment;
mod describe;
mod dispatch;
mod folder_lock;
mod loader;
mod offering;
mod pins;
mod pool;
mod programs;
mod rehearsal;
mod release;
mod replace;
mod retire;
mod runtime;
mod schema;
mod session;
mod sharing;
mod tail;
mod traces;
mod turns;
mod witness;

pub use background::{Delivered, Delivery, Verifier, Webhook, WebhookError, WebhookTokens};
pub use deployment::Deployment;
pub use describe::{DescribeError, describe};
pub use loader::StoredFile;
pub use rehearsal::RehearsalError;
pub use runtime::{DeployError, Runtime, Spec, resolve};
pub use session::{
    Aggregate, Conversation, Handled, Opening, Outgoing, Outlet, Roster, Session, SessionOptions,
};
pub use session::{Found, Replica, Replicas, Unsaved};
pub use session::{OpenSession, Throttle};
pub use sharing::WeakMap;
pub use traces::{continue_trace, is_tracing, trace_with};
pub use vivarium_egress::Secrets;
pub use vivarium_quota::{Account, ConnectionSlot, Counts, Held, HostCapacity, Load, SlowUpload};
pub use vivarium_quota::{Weigh, parsing_overhead};
pub use vivarium_sandbox::{Denied, Journal, Level};
pub use vivarium_sandbox::{HttpRequest, HttpResponse};
pub use vivarium_store::{BlobReader, SubscriberId, random_id};
pub use vivarium_store::{Freshness, Moment, SessionKey};
pub use witness::CALL_DURATIONS;
