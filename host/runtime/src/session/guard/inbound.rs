//! What an agent sends, checked against its grant before any backend sees it.

use vivarium_policy::{Name, Permit};
use vivarium_protocol::{
    Method, Need, RpcError, Subject,
    jsonrpc::Params,
    mcpl::{Capabilities, Capability},
};
use vivarium_sandbox::exports::BeforeInference;

use super::{Guard, require};
use crate::{
    audit::{AuditSpan, Verdict},
    authority::Ticket,
    members::{Members, member},
    session::{flow::overloaded, request::Request},
};

/// The members of a hook's parameters that a plugin sees under any grant.
const IDENTIFIERS: [&str; 3] = ["inferenceId", "conversationId", "turnIndex"];

/// Says which members of a request's parameters the grant lets a plugin see.
pub(crate) struct VisibleMembers(Option<&'static [&'static str]>);

impl VisibleMembers {
    pub fn has(&self, key: &str) -> bool {
        self.0
            .is_none_or(|more| IDENTIFIERS.contains(&key) || more.contains(&key))
    }
}

impl Guard {
    /// Charges a request to the limit on calls, and checks what the table of methods says that it
    /// needs. A refusal is audited.
    pub fn admit(&self, request: &Request, params: Params<'_>) -> Result<(), RpcError> {
        let method = request.method;
        if method.is_metered()
            && let Err(reached) = self.context.sandbox.charge_call()
        {
            self.audit_refusal(request, "", Verdict::Limited);
            return Err(overloaded(reached));
        }
        self.check(method).inspect_err(|_| {
            let name = audited_name(method, &params.parse().unwrap_or_default());
            self.audit_refusal(request, &name, Verdict::Denied);
        })
    }

    /// Checks that the grant allows a method at this moment.
    pub fn check(&self, method: Method) -> Result<(), RpcError> {
        match method.need() {
            Need::Nothing => Ok(()),
            _ => self.authority.with_permit(|it| require_method(it, method)),
        }
    }

    /// Checks a method, and a feature set if there is one. A receipt that takes either away waits
    /// until the ticket is dropped.
    pub fn hold(&self, method: Method, feature_set: Option<&Name>) -> Result<Ticket, RpcError> {
        let ticket = self.ticket();
        require_method(ticket.permit(), method)?;
        require(ticket.permit(), None, feature_set)?;
        Ok(ticket)
    }

    /// Checks that the feature set of the thing that a request names is enabled.
    pub fn check_feature_set(&self, feature_set: Option<&Name>) -> Result<(), RpcError> {
        match feature_set {
            Some(_) => require(&self.permit(), None, feature_set),
            None => Ok(()),
        }
    }

    /// Checks a request again as it reaches the plugin, and says how much of it that may see.
    pub fn screen(&self, method: Method) -> Result<VisibleMembers, RpcError> {
        let permit = self.permit();
        require_method(&permit, method)?;
        let has = |capability| permit.capabilities().has(capability);
        // These name what may pass, since a member that we do not know could hold the user's words.
        Ok(VisibleMembers(match method {
            Method::BeforeInference if !has(Capability::Observe) => Some(&["model", "channels"]),
            Method::Lifecycle if has(Capability::ModelInfo) => Some(&["phase", "usage", "model"]),
            Method::Lifecycle => Some(&["phase", "usage"]),
            _ => None,
        }))
    }

    /// Begins the audit entry of a request, unless it is of a method that enters no plugin.
    pub fn audit<'a>(&'a self, request: &'a Request, name: &'a str) -> Option<AuditSpan<'a>> {
        let action = request.method.audit_action()?;
        let (actor, parent) = (Some(&*self.subscriber), request.parent.as_deref());
        Some(AuditSpan::begin(&self.context, action, name, actor, parent))
    }

    /// Records a request that does not get as far as a call.
    pub fn audit_refusal(&self, request: &Request, name: &str, verdict: Verdict) {
        if let Some(span) = self.audit(request, name) {
            span.end(verdict);
        }
    }
}

/// Checks that a permit has what the table of methods says that a method needs.
pub(crate) fn require_method(permit: &Permit, method: Method) -> Result<(), RpcError> {
    let capability = match method.need() {
        Need::Nothing => None,
        Need::Capability(capability) => Some(capability),
        // If none is granted, the error names one that the plugin asks for.
        Need::AnyHookCapability => {
            let first = |held: Capabilities| (held & BeforeInference::capabilities()).iter().next();
            first(permit.capabilities())
                .or(first(permit.offer().capabilities()))
                .or(Some(Capability::Observe))
        }
    };
    require(permit, capability, None)
}

/// The subject of a request's audit entry, where no catalog names it. A URI may hold anything, so
/// only its scheme stands for a resource.
pub(crate) fn audited_name(method: Method, params: &Members) -> String {
    match method.subject() {
        Some(Subject::Tool | Subject::Prompt) => member(params, "name").unwrap_or_default(),
        Some(Subject::Resource) => member::<url::Url>(params, "uri")
            .map(|uri| format!("{}:", uri.scheme()))
            .unwrap_or_default(),
        _ => method.name().into(),
    }
}
