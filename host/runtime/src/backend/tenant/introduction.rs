//! Meeting the agent, and telling it when deployments come and go.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::timeout;
use vivarium_protocol::{
    Revision, RpcError, json::Object, jsonrpc::Params, mcpl::manifest::changed_domains, object,
};
use vivarium_sandbox::Held;

use super::{Aggregate, Asked, PATIENCE, members::Child};
use crate::session::{
    Handled,
    flow::{overloaded, weight_of},
    handshake::{Initialize, already_initialized, capabilities},
    observer::SetLevel,
    proxy::{Members, member},
    request::raw,
};

/// What `initialize` settled.
pub(super) struct Hello {
    pub revision: Revision,
    pub is_mcpl: bool,
    /// Every child gets the same, and so settles the same.
    params: Members,
    _held: Option<Held>,
}

impl Aggregate {
    pub(super) fn initialize(
        self: &Arc<Self>,
        asked: Asked,
        params: Params<'_>,
    ) -> Result<Handled, RpcError> {
        let held = self
            .account
            .hold_message(2 * weight_of(params))
            .map_err(overloaded)?;
        let (revision, is_mcpl) = params.parse::<Initialize>()?.settle();
        {
            let state = self.state.lock();
            let hello = Hello {
                revision,
                is_mcpl,
                params: asked.params.clone(),
                _held: held,
            };
            self.hello.set(hello).map_err(|_| already_initialized())?;
            // Stateless requests may have come first.
            state.children.values().for_each(|child| self.greet(child));
        }
        self.start();
        self.later(asked, async move |this, asked| {
            let introduced = async {
                this.gather().await;
                join_all(
                    this.children()
                        .iter()
                        .map(|child| child.introduction.wait()),
                )
                .await;
            };
            timeout(PATIENCE, introduced).await.ok();
            let mut result =
                object! { "protocolVersion": revision.as_str(), "serverInfo": this.server_info };
            result.extend(this.introduction(revision));
            this.state.lock().told_manifest =
                result["capabilities"]["experimental"]["mcpl"].clone();
            asked.outlet.send(this.write(&asked, raw(result))).await;
            tokio::spawn(
                this.closed
                    .clone()
                    .run_until_cancelled_owned(this.announce_changes(is_mcpl)),
            );
            None
        })
    }

    pub(super) fn discover(self: &Arc<Self>, asked: Asked) -> Result<Handled, RpcError> {
        self.later(asked, async |this, asked| {
            this.gather().await;
            let mut result = this.introduction(Revision::NEWEST);
            result.insert("supportedVersions".into(), json!(Revision::newest_first()));
            Some(this.write(&asked, raw(result)))
        })
    }

    /// A child takes requests as soon as this returns, though a server may still be starting.
    pub(super) fn greet(&self, child: &Arc<Child>) {
        let Some(hello) = self.hello.get() else {
            return;
        };
        let (answer, child) = (child.ask("initialize", hello.params.clone()), child.clone());
        tokio::spawn(async move {
            child
                .introduction
                .set(answer.await.unwrap_or_default())
                .ok();
            // A server may have brought feature sets.
            child.label.stirred.send_replace(());
        });
    }

    fn introduction(&self, revision: Revision) -> Object {
        let section = |child: &Arc<Child>| {
            let said = child
                .introduction
                .get()
                .and_then(|result| member::<String>(result, "instructions"));
            let text = said.unwrap_or_else(|| {
                child
                    .session
                    .deployment
                    .offer()
                    .manifest()
                    .description
                    .clone()
            });
            (!text.is_empty()).then(|| format!("{}*: {text}", child.label.prefix.join("")))
        };
        let sections: Vec<_> = self.children().iter().filter_map(section).collect();
        let mut introduction = object! { "capabilities": capabilities(revision, &self.manifest()) };
        introduction.extend(
            (!sections.is_empty()).then(|| ("instructions".into(), sections.join("\n\n").into())),
        );
        introduction
    }

    pub(super) fn set_log_level(
        &self,
        asked: Asked,
        params: Params<'_>,
    ) -> Result<Handled, RpcError> {
        let level = params.parse::<SetLevel>()?;
        let mut state = self.state.lock();
        state
            .children
            .values()
            .for_each(|child| drop(child.ask(&asked.method, &level)));
        state.log_level = Some(level);
        Ok(Handled::Reply(self.write(&asked, raw(json!({})))))
    }

    /// Compares with what the agent was last told, so changes in quick succession are announced as
    /// one.
    async fn announce_changes(self: Arc<Self>, is_mcpl: bool) {
        let mut stirred = self.stirred.subscribe();
        loop {
            let (mut news, manifest) = (Vec::new(), is_mcpl.then(|| self.manifest()));
            {
                let state = &mut *self.state.lock();
                if let Some(manifest) = manifest.filter(|manifest| *manifest != state.told_manifest)
                {
                    let domains = changed_domains(&state.told_manifest, &manifest);
                    news.push((
                        "mcpl/manifestChanged",
                        json!({"revision": manifest["revision"], "domains": domains}),
                    ));
                    state.told_manifest = manifest;
                }
                for (method, known) in &mut state.followed {
                    news.extend(
                        (std::mem::replace(known, state.edition) != state.edition)
                            .then(|| (*method, json!({}))),
                    );
                }
            }
            for (method, params) in news {
                self.peer.room().await.notify(method, params);
            }
            stirred.changed().await.ok();
        }
    }
}
