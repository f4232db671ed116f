//! What every transport needs of one link, and how it words a failure.

use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};
use vivarium_egress::{Client, Error};
use vivarium_package::RemoteAddress;
use vivarium_protocol::RpcError;
use vivarium_sandbox::{DeploymentContext, server::ServerOutput};
use vivarium_store::SubscriberId;

use super::{credentials::Credentials, output::Output};
use crate::backend::relay::{link::Link, server::Server};

pub(super) const NOT_REPEATED: &str = "The request may have run, so it was not sent again";

pub(super) struct Upstream {
    pub address: RemoteAddress,
    pub credentials: Credentials,
    pub link: Arc<Link>,
    pub output: Output,
    /// Has a permit for each request that the deployment's links may have open together.
    pub open_calls: Arc<Semaphore>,
    sandbox: Arc<DeploymentContext>,
    agent: Arc<SubscriberId>,
}

impl Upstream {
    pub fn new(
        server: &Server,
        address: &RemoteAddress,
        output: mpsc::Sender<ServerOutput>,
    ) -> Result<Self, RpcError> {
        let (attachment, link) = (&server.attachment, &server.link);
        let sandbox = attachment.context().sandbox.clone();
        Ok(Self {
            address: address.clone(),
            credentials: Credentials::of(link.permit().offer().policy(), &sandbox.secrets())?,
            link: link.clone(),
            output: Output::new(link, output),
            open_calls: attachment.deployment().servers.remote_calls.clone(),
            agent: attachment.binding().guard.subscriber().clone(),
            sandbox,
        })
    }

    pub fn egress(&self) -> &Client {
        &self.sandbox.egress
    }

    /// Says what went wrong, fit for an agent to read. A denial is also audited.
    pub fn explain(&self, error: &Error) -> String {
        let text = match error {
            Error::Denied(denial) => {
                self.sandbox.deny(Some(&self.agent), denial);
                self.sandbox.with_cure(error.to_string(), denial)
            }
            _ if error.may_have_arrived() => format!("{error}. {NOT_REPEATED}"),
            Error::Network { .. } => format!("The remote server cannot be reached. {error}"),
            _ => error.to_string(),
        };
        self.address.mask(&self.sandbox.secrets().redact(&text))
    }

    /// Says what to do about a server that has answered 401.
    pub fn advice_on_credentials(&self) -> String {
        if !self.link.permit().offer().policy().secrets.is_empty() {
            return "Check that its secret is right, has not expired, and goes where the server \
                    expects it"
                .into();
        }
        let flag = [("secret", "token=env:VARIABLE")];
        let command = self.sandbox.whole_command(&flag).unwrap_or_default();
        let advice = format!("To give it a token: --secret token=env:VARIABLE\n{command}");
        advice.trim_end().into()
    }
}
