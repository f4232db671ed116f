//! The one table of MCP's and MCPL's methods: who sends each, when, and what it needs granted.

use std::fmt;

use crate::mcpl::Capability;

/// What the sender's grant must have for a method to pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    Capability(Capability),
    /// Any one of the capabilities of `context/beforeInference` (MCPL §10.1).
    AnyHookCapability,
}

/// What the parameters of a request name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Tool,
    Prompt,
    Resource,
    Task,
    FeatureSet,
}

impl Subject {
    /// The member of the parameters that holds the name.
    pub fn key(self) -> &'static str {
        match self {
            Self::Tool | Self::Prompt => "name",
            Self::Resource => "uri",
            Self::Task => "taskId",
            Self::FeatureSet => "featureSet",
        }
    }
}

/// An agent may send it as a request, after `initialize`.
const SESSION: u16 = 1;
/// An agent may send it as a request that stands by itself, since MCP 2026-07-28.
const STATELESS: u16 = 1 << 1;
/// An agent may send it as a notification.
const NOTIFIES: u16 = 1 << 2;
/// A server may send it.
const SERVER: u16 = 1 << 3;
/// Only the host sends it, so a relayed server cannot.
const HOST: u16 = 1 << 15;
const METERED: u16 = 1 << 4;
const CACHEABLE: u16 = 1 << 5;
const REPEATABLE: u16 = 1 << 6;
const FREES: u16 = 1 << 7;
const MAY_ASK: u16 = 1 << 8;

const REQUEST: u16 = SESSION | STATELESS;
const LIST: u16 = REQUEST | CACHEABLE | REPEATABLE;
const CALL: u16 = REQUEST | METERED | MAY_ASK;

#[derive(Clone, Copy)]
struct Row {
    flags: u16,
    need: Need,
    audit_action: Option<&'static str>,
    subject: Option<Subject>,
    client_capability: Option<&'static str>,
}

impl Row {
    const fn new(flags: u16) -> Self {
        Self {
            flags,
            need: Need::Nothing,
            audit_action: None,
            subject: None,
            client_capability: None,
        }
    }

    const fn needs(mut self, capability: Capability) -> Self {
        self.need = Need::Capability(capability);
        self
    }

    const fn hook(mut self) -> Self {
        self.need = Need::AnyHookCapability;
        self
    }

    const fn audit(mut self, action: &'static str) -> Self {
        self.audit_action = Some(action);
        self
    }

    const fn names(mut self, subject: Subject) -> Self {
        self.subject = Some(subject);
        self
    }

    const fn asks(mut self, client_capability: &'static str) -> Self {
        self.client_capability = Some(client_capability);
        self
    }
}

macro_rules! methods {
    ($($variant:ident $name:literal: $flags:expr $(, $column:ident($($value:expr)?))*;)*) => {
        /// A method that the host takes or sends.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Method { $($variant,)* }

        /// In the order of the variants.
        const ROWS: &[Row] = {
            use {Capability::*, Subject::*};
            &[$(Row::new($flags)$(.$column($($value)?))*,)*]
        };

        impl Method {
            pub fn parse(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

methods! {
    Initialize "initialize": SESSION;
    Initialized "notifications/initialized": NOTIFIES;
    Ping "ping": SESSION | SERVER;
    Cancelled "notifications/cancelled": NOTIFIES | SERVER;
    Discover "server/discover": STATELESS | CACHEABLE | REPEATABLE;

    ListTools "tools/list": LIST;
    ListPrompts "prompts/list": LIST;
    ListResources "resources/list": LIST;
    ListTemplates "resources/templates/list": LIST;
    CallTool "tools/call": CALL, needs(Tools), names(Tool), audit("call.tool");
    GetPrompt "prompts/get": CALL, names(Prompt), audit("call.prompt");
    ReadResource "resources/read": CALL | CACHEABLE, names(Resource), audit("call.resource");
    Complete "completion/complete": REQUEST | METERED, audit("call.completion");

    Subscribe "resources/subscribe": SESSION, names(Resource);
    Unsubscribe "resources/unsubscribe": SESSION | FREES, names(Resource);
    Listen "subscriptions/listen": STATELESS;
    SetLogLevel "logging/setLevel": SESSION;
    RootsChanged "notifications/roots/list_changed": NOTIFIES;

    GetTask "tasks/get": STATELESS | REPEATABLE, names(Task);
    UpdateTask "tasks/update": STATELESS, names(Task);
    CancelTask "tasks/cancel": STATELESS | FREES, names(Task);

    ListEvents "events/list": LIST;
    PollEvents "events/poll": REQUEST | REPEATABLE;
    StreamEvents "events/stream": REQUEST;
    SubscribeEvents "events/subscribe": REQUEST;
    UnsubscribeEvents "events/unsubscribe": REQUEST | FREES;
    EventsChanged "notifications/events/list_changed": HOST;
    StreamActive "notifications/events/active": HOST;
    StreamEvent "notifications/events/event": HOST;
    StreamHeartbeat "notifications/events/heartbeat": HOST;
    StreamTerminated "notifications/events/terminated": HOST;

    Progress "notifications/progress": SERVER;
    Log "notifications/message": SERVER;
    ToolsChanged "notifications/tools/list_changed": SERVER;
    PromptsChanged "notifications/prompts/list_changed": SERVER;
    ResourcesChanged "notifications/resources/list_changed": SERVER;
    ResourceUpdated "notifications/resources/updated": SERVER;
    ListenAcknowledged "notifications/subscriptions/acknowledged": SERVER;
    ElicitationComplete "notifications/elicitation/complete": SERVER;
    ClaudeChannel "notifications/claude/channel": SERVER, needs(PushEvents);
    CreateMessage "sampling/createMessage": SERVER, asks("sampling");
    Elicit "elicitation/create": SERVER, asks("elicitation");
    ListRoots "roots/list": SERVER, asks("roots");

    UpdateGrant "featureSets/update": SESSION | NOTIFIES | FREES;
    Manifest "mcpl/manifest": SESSION | REPEATABLE;
    ManifestChanged "mcpl/manifestChanged": SERVER;
    RollBack "state/rollback": SESSION, names(FeatureSet), audit("call.rollback");
    PushEvent "push/event": SERVER, needs(PushEvents);
    BeforeInference "context/beforeInference": SESSION, hook(), audit("call.hook");
    Lifecycle "inference/lifecycle":
        SESSION | NOTIFIES, needs(InferenceLifecycle), audit("call.lifecycle");
    RequestInference "inference/request": SERVER, needs(InferenceRequest);
    InferenceChunk "inference/chunk": NOTIFIES, needs(InferenceStreaming);
    ModelInfo "model/info": SERVER, needs(ModelInfo);

    RegisterChannels "channels/register": SERVER, needs(ChannelsRegister);
    ChannelsChanged "channels/changed": SERVER, needs(ChannelsRegister);
    ChannelIncoming "channels/incoming": SERVER, needs(ChannelsIncoming);
    ListChannels "channels/list": SESSION | SERVER | REPEATABLE, needs(ChannelsRegister);
    OpenChannel "channels/open": SESSION, needs(ChannelsLifecycle), audit("call.channel");
    CloseChannel "channels/close": SESSION, needs(ChannelsLifecycle), audit("call.channel");
    Publish "channels/publish": SESSION | NOTIFIES, needs(ChannelsPublish), audit("call.channel");
    OutgoingChunk "channels/outgoing/chunk":
        SESSION | NOTIFIES, needs(ChannelsStreaming), audit("call.channel");
    OutgoingComplete "channels/outgoing/complete":
        SESSION | NOTIFIES, needs(ChannelsStreaming), audit("call.channel");
    Acknowledge "channels/acknowledge":
        SESSION | NOTIFIES, needs(ChannelsAcknowledge), audit("call.channel");
    Typing "channels/typing": SESSION | NOTIFIES, needs(ChannelsTyping), audit("call.channel");
}

impl Method {
    const fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }

    fn has(self, flags: u16) -> bool {
        self.row().flags & flags != 0
    }

    /// Whether an agent may send it as a request, in a session or as one that stands by itself.
    pub fn is_agent_request(self, is_stateless: bool) -> bool {
        self.has(if is_stateless { STATELESS } else { SESSION })
    }

    pub fn is_agent_notification(self) -> bool {
        self.has(NOTIFIES)
    }

    pub fn is_from_server(self) -> bool {
        self.has(SERVER)
    }

    pub fn need(self) -> Need {
        self.row().need
    }

    /// The action under which the audit log records it, if it enters a plugin.
    pub const fn audit_action(self) -> Option<&'static str> {
        self.row().audit_action
    }

    pub fn subject(self) -> Option<Subject> {
        self.row().subject
    }

    /// The capability that a client must have declared, if this is a question for it.
    pub fn client_capability(self) -> Option<&'static str> {
        self.row().client_capability
    }

    /// Whether it counts towards the limit on the rate of calls.
    pub fn is_metered(self) -> bool {
        self.has(METERED)
    }

    /// Whether its stateless results must say how long they may be cached.
    pub fn is_cacheable(self) -> bool {
        self.has(CACHEABLE)
    }

    /// Whether it changes nothing, so that an agent which is refused the answer can ask again.
    pub fn is_repeatable(self) -> bool {
        self.has(REPEATABLE)
    }

    /// Whether it can take a permission away or free memory, which a full quota must not prevent.
    pub fn frees(self) -> bool {
        self.has(FREES)
    }

    /// Whether its stateless result may be `input_required`.
    pub fn may_ask(self) -> bool {
        self.has(MAY_ASK)
    }

    /// Whether it is a request of MCP Events.
    pub fn is_of_events(self) -> bool {
        (Self::ListEvents..=Self::UnsubscribeEvents).contains(&self)
    }

    /// The list that it reads, if it reads one of MCP's four.
    pub fn list(self) -> Option<List> {
        List::ALL.into_iter().find(|list| list.method() == self)
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// One of MCP's four lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl List {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];
    /// The lists that have a change notification of their own.
    pub const ANNOUNCED: [Self; 3] = [Self::Tools, Self::Prompts, Self::Resources];

    pub fn method(self) -> Method {
        match self {
            Self::Tools => Method::ListTools,
            Self::Prompts => Method::ListPrompts,
            Self::Resources => Method::ListResources,
            Self::Templates => Method::ListTemplates,
        }
    }

    /// The member of the result that holds the entries.
    pub fn key(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
            Self::Templates => "resourceTemplates",
        }
    }

    /// The member of an entry that identifies it.
    pub fn identifier(self) -> &'static str {
        match self {
            Self::Tools | Self::Prompts => "name",
            Self::Resources => "uri",
            Self::Templates => "uriTemplate",
        }
    }

    /// The list under whose name a change to this one is announced.
    pub fn announced_as(self) -> Self {
        self.min(Self::Resources)
    }

    /// The notification that announces a change.
    pub fn changed(self) -> Method {
        match self {
            Self::Tools => Method::ToolsChanged,
            Self::Prompts => Method::PromptsChanged,
            Self::Resources | Self::Templates => Method::ResourcesChanged,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_leads_to_its_own_row() {
        let publish = Method::parse("channels/publish").unwrap();
        assert_eq!(publish.name(), "channels/publish");
        assert_eq!(
            publish.need(),
            Need::Capability(Capability::ChannelsPublish)
        );
        assert!(publish.is_agent_request(false) && publish.is_agent_notification());
        assert!(!publish.is_agent_request(true) && !publish.is_from_server());
        assert_eq!(Method::parse("channels/"), None);
    }

    #[test]
    fn every_row_has_a_sender_and_only_an_agents_request_is_audited() {
        for row in ROWS {
            assert_ne!(row.flags & (REQUEST | NOTIFIES | SERVER | HOST), 0);
            assert!(row.audit_action.is_none() || row.flags & REQUEST != 0);
            assert!(row.audit_action.is_some() || row.flags & METERED == 0);
        }
    }
}
