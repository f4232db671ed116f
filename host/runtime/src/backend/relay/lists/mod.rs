//! A server's lists. Tools and prompts are read whole and checked against what was approved.

mod resources;

use std::{collections::HashSet, sync::Arc};

use serde_json::{Value, json};
use vivarium_policy::{Limit, Name, Offering, Prompt, PromptArgument, Tool};
use vivarium_protocol::{Digest, RpcError, code, json::Object, mcpl::Capability};
use vivarium_sandbox::{Held, Weigh as _, parsing_overhead};

use super::{Members, Method, Server, member, members, read_listings, read_member};
use crate::{
    Deployment,
    catalog::Catalog,
    session::{
        flow::overloaded,
        lists::{List, bad_cursor},
        request::{Outcome, Request, raw},
    },
};

const MAX_PAGES: usize = 1000;
/// A catalogue keeps each schema as it is listed, and again to check against.
const CATALOG_COPIES: usize = 2;
/// Holds a name that is no [`Name`], while the listing goes by its [`key`].
const REAL_NAME: &str = "realName";

#[derive(Default)]
pub(super) struct Lists {
    approved: Option<Arc<Catalog>>,
    /// Counts `approved` towards the tenant's `memory`.
    held: Option<Held>,
    /// Counts the changes, so that a list which was read across one is not kept.
    changes: u64,
}

impl Lists {
    pub fn forget(&mut self) {
        (self.approved, self.held, self.changes) = (None, None, self.changes + 1);
    }
}

impl Server {
    async fn read_catalog(
        self: &Arc<Self>,
        deployment: &Deployment,
    ) -> Result<Arc<Catalog>, RpcError> {
        let changes = self.lists.lock().changes;
        let (tools, mut held) = (
            self.read_list(deployment, "tools", "tools/list").await?,
            self.account.hold(),
        );
        held.cover(CATALOG_COPIES * tools.weight())
            .map_err(overloaded)?;
        let prompts = self
            .read_list(deployment, "prompts", "prompts/list")
            .await?;
        held.cover(CATALOG_COPIES * (tools.weight() + prompts.weight()))
            .map_err(overloaded)?;
        let tools = tools.into_iter().filter_map(tool).collect();
        let prompts = prompts.into_iter().filter_map(prompt).collect();
        let approved = deployment
            .vet(
                &self.release,
                &Offering {
                    tools,
                    prompts,
                    ..Offering::default()
                },
            )
            .await;
        let (catalog, mut lists) = (Arc::new(Catalog::new(&approved)), self.lists.lock());
        (lists.approved, lists.held) = (lists.changes == changes)
            .then(|| (catalog.clone(), held))
            .unzip();
        Ok(catalog)
    }

    /// Every page, within `result-size` in all. Of two with one name the first counts.
    async fn read_list(
        self: &Arc<Self>,
        deployment: &Deployment,
        kind: &str,
        method: &'static str,
    ) -> Result<Vec<Object>, RpcError> {
        let (limits, mut all, mut names) = (self.permit.limits(), Vec::new(), HashSet::new());
        let key = if kind == "resourceTemplates" {
            "uriTemplate"
        } else {
            "name"
        };
        if kind == "prompts" && self.ready().await?.capabilities.get(kind).is_none() {
            return Ok(all);
        }
        let (mut params, mut bytes) = (Members::new(), 0);
        let (mut overhead, mut held) = (0, self.account.hold());
        for _ in 0..MAX_PAGES {
            let page = match self.ask(method, params).await {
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
            for listing in read_listings(&page, kind)? {
                let name = listing.get(key).unwrap_or(&Value::Null).to_string();
                let is_first = names.insert(name.clone());
                if let Some(part) = if is_first {
                    unreadable_part(&listing, kind, key)
                } else {
                    Some("a second entry")
                } {
                    deployment.warn(format_args!(
                        "In the server's {kind}, left out {part}: {key} {name:.100}"
                    ));
                }
                all.extend(is_first.then_some(listing));
            }
            match read_member::<String>(&page, "nextCursor")?.filter(|cursor| !cursor.is_empty()) {
                Some(cursor) => params = members(json!({"cursor": cursor})),
                None => return Ok(all),
            }
        }
        Err(RpcError::internal(format!(
            "The server's list of {kind} has more than {MAX_PAGES} pages"
        )))
    }
}

/// What the host cannot take of a listing that goes by `key`.
fn unreadable_part(listing: &Object, kind: &str, key: &str) -> Option<&'static str> {
    let given = |key: &str| listing.get(key).filter(|member| !member.is_null());
    let are_named = |list: &Value| {
        list.as_array()
            .is_some_and(|list| list.iter().all(|one| one["name"].is_string()))
    };
    if !given(key).is_some_and(Value::is_string) {
        Some("an entry that no string names")
    } else if kind != "resourceTemplates"
        && given("description").is_some_and(|text| !text.is_string())
    {
        Some("a description that is not a string")
    } else if kind == "prompts" && given("arguments").is_some_and(|list| !are_named(list)) {
        Some("arguments that have no name")
    } else {
        None
    }
}

fn has_cursor(params: &Members) -> bool {
    params
        .get("cursor")
        .is_some_and(|cursor| cursor.get() != "null")
}

fn key(name: &str) -> Option<Name> {
    name.parse()
        .or_else(|_| format!("named-{:.32}", Digest::of(name.as_bytes()).to_hex()).parse())
        .ok()
}

/// Takes out the name and the description.
fn heading(listing: &mut Object) -> Option<(Name, Option<String>)> {
    listing.shift_remove(REAL_NAME);
    let Value::String(name) = listing.shift_remove("name")? else {
        return None;
    };
    let key = key(&name)?;
    listing.extend((*key != *name).then(|| (REAL_NAME.into(), name.into())));
    Some((
        key,
        listing
            .shift_remove("description")
            .and_then(|text| serde_json::from_value(text).ok()),
    ))
}

fn tool(mut extra: Object) -> Option<Tool> {
    let (name, description) = heading(&mut extra)?;
    let input_schema = extra.shift_remove("inputSchema").unwrap_or(json!({}));
    let output_schema = extra
        .shift_remove("outputSchema")
        .filter(|schema| !schema.is_null());
    Some(Tool {
        name,
        description,
        feature_set: None,
        input_schema,
        output_schema,
        extra,
    })
}

fn prompt(mut extra: Object) -> Option<Prompt> {
    let (name, description) = heading(&mut extra)?;
    let argument = |mut rest: Object| {
        let name = serde_json::from_value(rest.shift_remove("name")?).ok()?;
        Some(PromptArgument {
            name,
            required: rest.shift_remove("required") == Some(true.into()),
            rest,
        })
    };
    let arguments = extra
        .shift_remove("arguments")
        .and_then(|list| serde_json::from_value::<Vec<Object>>(list).ok());
    let arguments = arguments
        .into_iter()
        .flatten()
        .filter_map(argument)
        .collect();
    Some(Prompt {
        name,
        description,
        feature_set: None,
        arguments,
        extra,
    })
}

impl Request {
    /// Asks the server every time, since not all of them announce their changes.
    pub(super) async fn list_approved(&self, method: Method, params: &Members) -> Outcome {
        if has_cursor(params) {
            return Err(bad_cursor());
        }
        let (kind, list) = if method.name == "tools/list" {
            ("tools", List::Tools)
        } else {
            ("prompts", List::Prompts)
        };
        let in_order = self.session.proxy.lane.lock().await;
        self.follow(list).await?;
        let catalog = self
            .session
            .ready_server()
            .await?
            .read_catalog(&self.session.deployment)
            .await?;
        drop(in_order);
        let has_tools = self
            .session
            .authority
            .permit()
            .capabilities()
            .has(Capability::Tools);
        let tools = catalog
            .tools
            .all()
            .iter()
            .filter(|_| has_tools)
            .filter(|tool| {
                let is_valid = tool.detail.can_be_listed();
                if !is_valid {
                    self.session.deployment.warn(format_args!(
                        "Left out the tool {}, whose schema is invalid",
                        tool.name
                    ));
                }
                is_valid
            });
        let listings: Vec<_> = match list {
            List::Tools => tools.map(|tool| &tool.listing).collect(),
            _ => catalog
                .prompts
                .all()
                .iter()
                .map(|prompt| &prompt.listing)
                .collect(),
        };
        let shown = listings.into_iter().map(|listing| {
            let mut listing = self.edge.listing(listing.clone());
            listing
                .shift_remove(REAL_NAME)
                .map(|name| listing.insert("name".into(), name));
            listing
        });
        raw(json!({kind: shown.collect::<Vec<_>>()}))
    }

    async fn follow(&self, list: List) -> Result<(), RpcError> {
        if self.edge.revision.is_stateless() {
            Ok(())
        } else {
            self.session.follow_list(list).await
        }
    }

    /// Refuses a tool or a prompt that this session would not be shown.
    pub(super) async fn require_listed(
        &self,
        server: &Arc<Server>,
        method: Method,
        params: &Members,
    ) -> Result<(), RpcError> {
        if !matches!(method.name, "tools/call" | "prompts/get") {
            return Ok(());
        }
        let name: String = member(params, "name")
            .ok_or_else(|| RpcError::invalid_params("Invalid params: `name` must be a string"))?;
        let (deployment, key) = (&self.session.deployment, key(&name));
        let is_in = |catalog: &Catalog| {
            let listing = key.as_ref().and_then(|key| match method.name {
                "tools/call" => catalog.tools.get(key).map(|tool| &tool.listing),
                _ => catalog.prompts.get(key).map(|prompt| &prompt.listing),
            });
            listing
                .is_some_and(|listing| *listing.get(REAL_NAME).unwrap_or(&listing["name"]) == name)
        };
        let known = server.lists.lock().approved.clone();
        if known.as_deref().is_some_and(is_in) || is_in(&*server.read_catalog(deployment).await?) {
            return Ok(());
        }
        Err(match method.name {
            "tools/call" => deployment.unknown_tool(&name),
            _ => RpcError::invalid_params(format!("Unknown prompt {name:.100}")),
        })
    }
}
