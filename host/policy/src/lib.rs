//! Decides what a plugin may do. Pure functions with no I/O: the security core.
//!
//! ```text
//! Manifest ∩ Policy = Offer        what is advertised to agents
//!    Offer ∩ Grant  = Permit       the only thing that the sandbox consults
//! ```
//!
//! Every check is a method of [`Permit`], and every refusal is a [`Denial`] that says what would
//! allow the request.
//!
//! Internal to Vivarium: this API changes without notice.

mod address;
mod advertisement;
mod approval;
mod callback;
mod denial;
mod grant;
mod host_tool;
pub mod invisible;
mod invocation;
mod library;
mod limits;
mod manifest;
mod name;
mod net;
mod offer;
mod offering;
mod permit;
mod policy;
mod quota;
mod secret;
mod stand_in;
mod stated;
mod surface;

pub use address::{is_public, real as real_address};
pub use approval::{ApprovalFilter, Approved, Change, Pending, Pinned, Term};
pub use callback::{CallbackNet, CallbackUrl, InvalidCallbackUrl};
pub use denial::Denial;
pub use grant::{Grant, MalformedGrant};
pub use host_tool::HostTool;
pub use invocation::Invocation;
pub use library::{Function, LeftOut, Library};
pub use limits::{Bound, Limit, LimitReached, Limits};
pub use manifest::{
    Access, Claim, Encoding, Feature, Form, Manifest, ManifestError, Needs, Preamble, Recipe,
    SecretEncoding, Setting, Signature, SignedTime, UnreadableHeader, Webhook,
};
pub use name::Name;
pub use net::{Destination, NetRule, Scheme, parse_host};
pub use offer::{Mount, Offer, OfferError, Shortfall};
pub use offering::{Offering, Prompt, PromptArgument, Resource, Tool};
pub use permit::{Environment, Permit, Variable};
pub use policy::{Folder, Policy, Risk};
pub use quota::{Allotment, Quota};
pub use secret::{SecretLocation, SecretNeed, SecretPlacement};
pub use stated::{CLAUDE_CHANNEL_SET, declared_feature_sets, stated_features};
pub use surface::{Handler, HandlerKind, Surface, SurfaceError};
