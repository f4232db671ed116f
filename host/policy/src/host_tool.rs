//! The tools through which a plain MCP client gets what an MCPL agent has methods for.

use vivarium_protocol::mcpl::{Capabilities, Capability};

use crate::{Grant, Permit, Policy};

/// A tool that the host adds to a plugin's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostTool {
    ReadEvents,
    ListChannels,
    ReplyToChannel,
}

impl HostTool {
    pub const ALL: [Self; 3] = [Self::ReadEvents, Self::ListChannels, Self::ReplyToChannel];

    pub fn name(self) -> &'static str {
        match self {
            Self::ReadEvents => "read_events",
            Self::ListChannels => "list_channels",
            Self::ReplyToChannel => "reply_to_channel",
        }
    }

    /// Whether the tool has anything to do for a plugin with these capabilities.
    pub fn applies_to(self, capabilities: Capabilities) -> bool {
        match self {
            Self::ReadEvents => {
                capabilities.has(Capability::PushEvents) || self.uses().within(capabilities)
            }
            Self::ListChannels | Self::ReplyToChannel => self.uses().within(capabilities),
        }
    }

    /// Whether a plain client that has this permit gets the tool.
    pub fn exists_under(self, permit: &Permit) -> bool {
        self.applies_to(permit.capabilities()) && permit.offer().policy().allows_tool(self.name())
    }

    /// The capabilities that a plain client holds for the sake of this tool alone.
    fn uses(self) -> Capabilities {
        let channels = Capabilities::from(Capability::ChannelsRegister);
        match self {
            Self::ReadEvents => channels | Capability::ChannelsIncoming.into(),
            Self::ListChannels => channels,
            Self::ReplyToChannel => channels | Capability::ChannelsPublish.into(),
        }
    }
}

impl Grant {
    /// What this grant comes to under a policy. A plain client cannot narrow its own, so the list
    /// of tools decides what it may do with channels.
    pub(crate) fn capabilities_under(&self, policy: &Policy) -> Capabilities {
        let mut capabilities = self.capabilities();
        if *self == Self::Plain {
            for tool in HostTool::ALL {
                if policy.allows_tool(tool.name()) {
                    capabilities = capabilities | tool.uses();
                }
            }
        }
        capabilities
    }
}
