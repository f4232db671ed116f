//! A server's lists. Tools and prompts are read whole and checked against what was approved.

mod listings;
mod resources;

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};
use vivarium_policy::{Limit, Offering};
use vivarium_protocol::{List, Method, RpcError, code, json::Object};
use vivarium_quota::{Held, Weigh as _, parsing_overhead};

use super::{
    attachment::Attachment, introduction::ServerIntroduction, requests::Requests, stored::Recorder,
};
use crate::{
    deployment::{Context, Release, approval::Approval, catalog::Catalog},
    members::{Members, members, read_listings, read_member, text_member},
    session::{flow::overloaded, guard::View},
};

const MAX_PAGES: usize = 1000;
/// A catalog keeps each schema as it is listed, and again to check against.
const CATALOG_COPIES: usize = 2;

pub(super) struct ServerLists {
    context: Arc<Context>,
    approval: Arc<Approval>,
    attachment: Arc<Attachment>,
    release: Arc<Release>,
    requests: Arc<Requests>,
    recorder: Arc<Recorder>,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    /// The approved tools and prompts, and their part of the tenant's `memory`.
    catalog: Option<(Arc<Catalog>, Held)>,
    /// Counts the changes, so that a list which was read across one is not kept.
    edition: u64,
}

impl ServerLists {
    pub fn new(
        attachment: &Arc<Attachment>,
        release: &Arc<Release>,
        requests: &Arc<Requests>,
        recorder: &Arc<Recorder>,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: attachment.context().clone(),
            approval: attachment.deployment().approval.clone(),
            attachment: attachment.clone(),
            release: release.clone(),
            requests: requests.clone(),
            recorder: recorder.clone(),
            cache: Mutex::default(),
        })
    }

    /// Forgets what is known of a list, and has the agents that follow it told.
    pub fn changed(&self, list: List) {
        if list != List::Resources {
            let mut cache = self.cache.lock();
            cache.catalog = None;
            cache.edition += 1;
        }
        self.attachment.binding().changes.report_list(list);
    }

    /// The approved tools and prompts, as they were last read if none has changed since.
    pub async fn catalog(
        &self,
        introduction: &ServerIntroduction,
    ) -> Result<Arc<Catalog>, RpcError> {
        let known = self.cache.lock().catalog.as_ref().map(|it| it.0.clone());
        match known {
            Some(catalog) => Ok(catalog),
            None => self.read_catalog(introduction).await,
        }
    }

    /// Asks the server for its tools and prompts, and gives those that are approved.
    pub async fn read_catalog(
        &self,
        introduction: &ServerIntroduction,
    ) -> Result<Arc<Catalog>, RpcError> {
        let edition = self.cache.lock().edition;
        let tools = self.read(List::Tools).await?;
        let mut held = self.context.account().hold();
        held.cover(CATALOG_COPIES * tools.weight())
            .map_err(overloaded)?;
        let mut prompts = Vec::new();
        if introduction.capabilities.get("prompts").is_some() {
            prompts = self.read(List::Prompts).await?;
        } else {
            self.recorder.note_list(List::Prompts, &prompts).await;
        }
        let weight = CATALOG_COPIES * (tools.weight() + prompts.weight());
        held.cover(weight).map_err(overloaded)?;
        let catalog = approved(&self.approval, &self.release, tools, prompts).await;
        let mut cache = self.cache.lock();
        cache.catalog = (cache.edition == edition).then(|| (catalog.clone(), held));
        Ok(catalog)
    }

    pub async fn read(&self, list: List) -> Result<Vec<Object>, RpcError> {
        let mut listings = self.read_pages(list).await?;
        let requests = &self.requests;
        if list == List::Tools && requests.is_stateless() && requests.link().separates_requests() {
            for (name, fault) in requests.mirrored.learn(&mut listings) {
                self.report_left_out(list, &format!("a tool, since {fault}"), &name);
            }
        }
        self.recorder.note_list(list, &listings).await;
        Ok(listings)
    }

    /// Reads every page of a list, within `result-size` in all. Of two entries with one name the
    /// first counts.
    async fn read_pages(&self, list: List) -> Result<Vec<Object>, RpcError> {
        let limits = self.requests.link().permit().limits();
        let (mut all, mut names) = (Vec::new(), HashSet::new());
        let (mut bytes, mut overhead, mut held) = (0, 0, self.context.account().hold());
        let mut params = Members::new();
        for _ in 0..MAX_PAGES {
            let page = match self.requests.ask(list.method(), params).await {
                Err(error) if error.code == code::METHOD_NOT_FOUND => return Ok(all),
                page => page?,
            };
            bytes += page.get().len();
            if bytes > limits.size(Limit::ResultSize) {
                return Err(RpcError::internal(limits.reached(Limit::ResultSize)));
            }
            overhead += parsing_overhead(page.get());
            held.cover(bytes + overhead).map_err(overloaded)?;
            let page: Members = serde_json::from_str(page.get()).unwrap_or_default();
            for listing in read_listings(&page, list.key())? {
                let name = listing
                    .get(list.identifier())
                    .unwrap_or(&Value::Null)
                    .to_string();
                if !names.insert(name.clone()) {
                    self.report_left_out(list, "a second entry", &name);
                    continue;
                }
                if let Some(part) = listings::unreadable_part(&listing, list) {
                    self.report_left_out(list, part, &name);
                }
                all.push(listing);
            }
            match read_member::<String>(&page, "nextCursor")? {
                Some(cursor) if !cursor.is_empty() => params = members(json!({"cursor": cursor})),
                _ => return Ok(all),
            }
        }
        Err(RpcError::internal(format!(
            "The server's list of {} has more than {MAX_PAGES} pages",
            list.key()
        )))
    }

    fn report_left_out(&self, list: List, part: &str, name: &str) {
        let (kind, key) = (list.key(), list.identifier());
        self.context.warn(format_args!(
            "In the server's {kind}, left out {part}: {key} {name:.100}"
        ));
    }

    /// Refuses a request for a tool or a prompt that is not approved.
    pub async fn require_listed(
        &self,
        introduction: &ServerIntroduction,
        method: Method,
        params: &Members,
    ) -> Result<(), RpcError> {
        let is_tool = match method {
            Method::CallTool => true,
            Method::GetPrompt => false,
            _ => return Ok(()),
        };
        let name = text_member(params, "name")?;
        let key = listings::key(&name);
        let is_in = |catalog: &Catalog| {
            let listing = match &key {
                Some(key) if is_tool => catalog.tools.get(key).map(|tool| &tool.listing),
                Some(key) => catalog.prompts.get(key).map(|prompt| &prompt.listing),
                None => None,
            };
            listing.is_some_and(|listing| *listings::real_name(listing) == name)
        };
        let is_known = self
            .cache
            .lock()
            .catalog
            .as_ref()
            .is_some_and(|it| is_in(&it.0));
        if is_known || is_in(&*self.read_catalog(introduction).await?) {
            Ok(())
        } else if is_tool {
            Err(self.approval.unknown_tool(&name))
        } else {
            Err(RpcError::invalid_params(format!(
                "Unknown prompt {name:.100}"
            )))
        }
    }
}

/// The part of a server's tools and prompts that is approved.
pub(super) async fn approved(
    approval: &Approval,
    release: &Release,
    tools: Vec<Object>,
    prompts: Vec<Object>,
) -> Arc<Catalog> {
    let offering = Offering {
        tools: tools.into_iter().filter_map(listings::tool).collect(),
        prompts: prompts.into_iter().filter_map(listings::prompt).collect(),
        ..Offering::default()
    };
    Arc::new(Catalog::new(&approval.vet_lists(release, &offering).await))
}

/// The tools or the prompts of a catalog that the agent is shown, under their real names.
pub(super) fn shown(context: &Context, view: &View, list: List) -> Vec<Object> {
    if list != List::Tools {
        let listings = view.listings(list).into_iter();
        return listings.map(listings::with_real_name).collect();
    }
    let mut shown = Vec::new();
    for tool in view.tools() {
        if tool.detail.can_be_listed() {
            shown.push(listings::with_real_name(&tool.listing));
        } else {
            let name = &tool.name;
            context.warn(format_args!(
                "Left out the tool {name}, whose schema is invalid"
            ));
        }
    }
    shown
}
