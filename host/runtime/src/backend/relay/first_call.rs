//! What comes before a server's first request that is not for a list.

use std::time::Duration;

use tokio::{sync::watch, time::timeout};
use vivarium_protocol::{List, Method, RpcError};

use super::server::Server;
use crate::members::Members;

/// How long the request waits for the client to name its roots.
const ROOTS_PATIENCE: Duration = Duration::from_secs(1);

/// How many times a server has asked for its client's roots, and how many it has been answered.
#[derive(Clone, Default)]
pub(super) struct RootsQuestions(watch::Sender<(u64, u64)>);

/// Counts a question as answered when it is dropped.
pub(super) struct OpenRootsQuestion(RootsQuestions);

impl RootsQuestions {
    pub fn open(&self) -> OpenRootsQuestion {
        self.0.send_modify(|(asked, _)| *asked += 1);
        OpenRootsQuestion(self.clone())
    }
}

impl Drop for OpenRootsQuestion {
    fn drop(&mut self) {
        self.0.0.send_modify(|(_, answered)| *answered += 1);
    }
}

/// Checks the lists that the client has from the store against the server's own, and lets a server
/// that has only just started finish setting itself up.
pub(super) async fn prepare(server: &Server) -> Result<(), RpcError> {
    if server.recorder.was_called() {
        return Ok(());
    }
    let (introduction, client) = (server.ready().await?, server.attachment.client());
    if client.shown.is_unconfirmed(List::Tools) {
        server.lists.catalog(introduction).await?;
    }
    if client.shown.is_unconfirmed(List::Templates) {
        let _ = server.lists.read(List::Templates).await;
    }
    let mut roots = server.roots_questions.0.subscribe();
    if roots.borrow().0 > 0 && server.requests.client().get("roots").is_some() {
        let settling = async {
            let _ = roots.wait_for(|(asked, answered)| asked == answered).await;
            // The answer shows that the server has read its roots.
            server.requests.ask(Method::Ping, Members::new()).await
        };
        let _ = timeout(ROOTS_PATIENCE, settling).await;
    }
    let has_resources = introduction.capabilities.get("resources").is_some();
    server.recorder.note_call(has_resources).await;
    Ok(())
}
