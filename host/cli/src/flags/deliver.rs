//! The flags that have a deployment's events sent to a URL.

use vivarium_server::LocalCallbacks;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Delivery")]
pub struct DeliverFlags {
    /// Send each event to this URL as a signed POST, in order and at least once
    #[arg(long, value_name = "URL")]
    pub deliver: Option<String>,
    /// The secret that signs each POST: whsec_ and 24 to 64 bytes in base64
    #[arg(long, value_name = "env:VAR|file:PATH")]
    pub deliver_secret: Option<String>,
    /// Send only events that have one of these tags, such as github:push or 'github:*'
    #[arg(long, value_name = "TAG", value_delimiter = ',')]
    pub deliver_tag: Vec<String>,
}

/// The flags of `run`, which has no ceiling to say where its clients' events may go.
#[derive(clap::Args)]
pub struct CallbackFlags {
    #[command(flatten)]
    deliver: DeliverFlags,
    /// Where MCP Events clients may have webhooks sent, written as for --net [default: *, which is
    /// every public address]
    #[arg(long, value_name = "RULE", help_heading = "Delivery")]
    callback_net: Vec<String>,
}

impl CallbackFlags {
    pub fn into_callbacks(self) -> LocalCallbacks {
        LocalCallbacks {
            deliver: self.deliver.deliver,
            deliver_secret: self.deliver.deliver_secret,
            deliver_tag: self.deliver.deliver_tag,
            deliver_caller: Vec::new(),
            callback_net: self.callback_net,
            leaves_delivery: true,
        }
    }
}
