//! The fields of the consent form: one for each thing that a plugin asks for.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use vivarium_control::{Ceiling, Isolate, SecretView, WrittenPolicy};
use vivarium_policy::{Access, Folder, Manifest, NetRule, Risk};

use crate::{
    fields::pair_lines,
    needs::{ANY_FOLDER, Need, above_ceiling, is_among, needs, risk_choice, secret_use},
    widgets::{Tone, banner, choice, code, field, lines, secret_box, shown, text_box},
};

/// Where the host puts a secret that a plugin takes without naming it.
const UNNAMED_SECRET: &str = "Goes in the headers authorization, x-api-key and api-key, to each single host that it may \
                              reach. Under env-secrets the plugin holds the value itself";

const REMOTE_SECRET: &str =
    "Goes to the server as a bearer token, unless you give it another place";

pub struct Consent<'a> {
    pub manifest: &'a Manifest,
    pub ceiling: &'a Ceiling,
    /// The policy that the deployment has so far.
    pub policy: &'a WrittenPolicy,
    pub secrets: &'a [SecretView],
    pub is_new: bool,
}

pub fn rules(texts: &[String]) -> Vec<NetRule> {
    texts.iter().filter_map(|text| text.parse().ok()).collect()
}

fn group(title: &str, fields: impl IntoIterator<Item = Markup>) -> Markup {
    let fields: Vec<_> = fields.into_iter().collect();
    html! { @if !fields.is_empty() { fieldset { legend { (title) } @for field in fields { (field) } } } }
}

/// The name under which a manifest asks for a folder that a policy gives.
fn folder_name(text: &str) -> String {
    Folder::split(text)
        .0
        .map_or(ANY_FOLDER.into(), |name| name.to_string())
}

fn value_box(
    name: &str,
    value: Option<&String>,
    placeholder: Option<&str>,
    is_required: bool,
) -> Markup {
    text_box(
        name,
        value.map_or("", String::as_str),
        placeholder,
        is_required,
    )
}

impl Consent<'_> {
    pub fn fields(&self) -> Markup {
        let Self {
            manifest, policy, ..
        } = self;
        let mut addresses = BTreeSet::new();
        let mut folders = BTreeMap::new();
        let mut secrets = BTreeMap::<_, BTreeSet<_>>::new();
        let mut variables = BTreeSet::new();
        let mut webhooks = BTreeSet::new();
        for (need, _) in needs(manifest) {
            match need {
                Need::Address(template) => {
                    addresses.insert(template);
                }
                Need::Folder(name, access) => {
                    let most = folders.entry(name).or_insert(access);
                    *most = access.max(*most);
                }
                Need::Secret(name, need) => {
                    secrets.entry(&**name).or_default().insert(secret_use(need));
                }
                Need::Variable(name) => {
                    variables.insert(&**name);
                }
                Need::Webhook(name) => {
                    webhooks.insert(name);
                }
            }
        }
        if manifest.is_remote {
            let names = self.secrets.iter().map(|stored| &*stored.name);
            for name in names.chain(self.secrets.is_empty().then_some("token")) {
                secrets.insert(name, [REMOTE_SECRET.into()].into());
            }
        } else if manifest.open {
            folders.insert(ANY_FOLDER, Access::Write);
            variables.extend(policy.env.keys().map(String::as_str));
            for stored in self.secrets {
                secrets
                    .entry(&*stored.name)
                    .or_insert_with(|| [UNNAMED_SECRET.into()].into());
            }
        }
        let settings = manifest.settings.iter().map(|(name, setting)| {
            let default = setting.default.as_deref();
            let value = policy.set.get(&**name);
            let input = value_box(
                &format!("set.{name}"),
                value,
                default,
                setting.required && default.is_none(),
            );
            field(code(name), &setting.description, input)
        });
        let secret_fields = secrets.iter().map(|(name, uses)| self.secret(name, uses));
        let variable = |name: &&str| {
            field(
                code(name),
                "",
                value_box(&format!("env.{name}"), policy.env.get(*name), None, false),
            )
        };
        // A risk that the ceiling has taken back stays in the policy until it is unticked.
        let risks = Risk::ALL.into_iter().filter_map(|risk| {
            let fits = is_among(risk, &self.ceiling.allow);
            (fits || is_among(risk, &policy.allow)).then(|| risk_choice(risk, &policy.allow, !fits))
        });
        let asked: Vec<_> = addresses
            .iter()
            .filter_map(|template| self.rule(template))
            .collect();
        let others = rules(&policy.net)
            .into_iter()
            .filter(|rule| !asked.contains(rule));
        let others: String = others.map(|rule| format!("{rule}\n")).collect();
        html! {
            @if manifest.is_remote {
                (banner(Tone::Warn, "It runs elsewhere", html! { p { "It sees every request that is made to it. What it first offers counts as approved, and whatever it changes later waits for approval." } }))
            } @else if manifest.open {
                (banner(Tone::Warn, "It takes whatever it is given", html! { p { "It does not list all that it needs. Give it the least that works." } @if manifest.features.is_empty() { p { "If it is a server, it may also declare events, channels, hooks and inference when it first starts. Whatever it adds later waits for approval." } } }))
            } @else if needs(manifest).is_empty() {
                (banner(Tone::Good, "Nothing outside its sandbox", html! { p { "It asks for no address, folder or secret." } }))
            }
            (group("Settings", settings))
            (group("Reach these addresses", addresses.iter().map(|template| self.address(template))))
            (group("Use these folders", folders.iter().flat_map(|(name, access)| self.folder(name, *access))))
            (group("Use these secrets", secret_fields))
            (group("Read these variables", variables.iter().map(variable)))
            (group("Receive these webhooks", webhooks.iter().map(|name| html! { p { (code(name)) } })))
            (group("Accept these risks", risks))
            details open[manifest.open || !others.is_empty() || policy.tool.is_some()] {
                summary { "More options" }
                div.stack {
                    (choice("isolate", "caller", policy.isolate == Isolate::Caller, html! { "Keep callers apart" },
                        "Each token gets its own state, events and secrets."))
                    (lines("Other addresses", "One on each line, for a narrower rule than it asks for.", "net", &others))
                    @if manifest.open {
                        @for text in policy.dir.iter().filter(|text| !manifest.is_remote && Folder::split(text).0.is_some_and(|name| !folders.contains_key(&*name))) {
                            (choice("dir", text, true, html! { "Folder " (code(text)) }, ""))
                        }
                        @if manifest.is_remote {
                            (lines("Headers", "NAME=VALUE on each line. A key belongs in a secret.", "header", &pair_lines(&policy.header)))
                        } @else {
                            (lines("Other variables", "NAME=VALUE on each line.", "env", ""))
                        }
                        (lines("Other places for secrets", "NAME=PLACE on each line, such as API_KEY=query:key.", "secret-in", &policy.secret_in.join("\n")))
                    }
                    (self.tools())
                    (lines("Limits", "NAME=VALUE on each line, such as memory=32MiB.", "limit", &pair_lines(&policy.limit)))
                    @if !manifest.is_remote {
                        (lines("Arguments", "One on each line, for a server that takes some.", "args", &policy.args.join("\n")))
                    }
                }
            }
        }
    }

    /// What the policy has that this plugin cannot be given, in words. The form has no field for
    /// it.
    pub fn dropped(&self) -> Vec<String> {
        let manifest = self.manifest;
        let mut kept = self.policy.clone();
        kept.set
            .retain(|name, _| manifest.settings.contains_key(name.as_str()));
        if manifest.is_remote {
            kept.args = Default::default();
        } else {
            kept.header.clear();
        }
        if !manifest.open || manifest.is_remote {
            kept.dir.retain(|text| {
                manifest
                    .all_needs()
                    .any(|needs| needs.dirs.contains_key(&folder_name(text)))
            });
            kept.env.retain(|name, _| {
                manifest
                    .all_needs()
                    .flat_map(|needs| &needs.env)
                    .any(|asked| **asked == **name)
            });
        }
        self.policy.beyond(&kept)
    }

    fn secret(&self, name: &str, uses: &BTreeSet<String>) -> Markup {
        let stored = || self.secrets.iter().filter(|secret| secret.name == name);
        let is_set = stored().any(|secret| secret.caller.is_none());
        let mut hint =
            Vec::from_iter(uses.iter().map(|text| text.trim_end_matches('.'))).join("; ") + ".";
        if stored().next().is_some() {
            hint += " It gets what is stored under this name, unless you delete that on the Secrets page first.";
        }
        field(
            code(name),
            &hint,
            secret_box(
                &format!("secret.{name}"),
                is_set.then_some("Unchanged"),
                false,
            ),
        )
    }

    fn tools(&self) -> Markup {
        let names = self.policy.tool.as_deref();
        let chosen = names.map_or(
            "all",
            |names| if names.is_empty() { "none" } else { "some" },
        );
        html! {
            div.tools.stack {
                (field("Tools that agents get", "", html! { select name="tools" {
                    @for (value, words) in [("all", "All"), ("some", "Only some"), ("none", "None")] {
                        option value=(value) selected[value == chosen] { (words) }
                    }
                } }))
                (lines("Only these tools", "One on each line.", "tool", &names.unwrap_or_default().join("\n")))
            }
        }
    }

    fn rule(&self, template: &str) -> Option<NetRule> {
        self.manifest.address(template, |name| {
            self.policy.set.get(name).map(String::as_str)
        })
    }

    /// The checkbox of an address. A new deployment starts with those ticked that the ceiling
    /// allows; any other, with those that it has.
    fn address(&self, template: &str) -> Markup {
        let rule = self.rule(template);
        let fits = rule.as_ref().map(|rule| {
            rules(&self.ceiling.net)
                .iter()
                .any(|most| most.covers(rule))
        });
        let is_given = rule
            .as_ref()
            .is_some_and(|rule| rules(&self.policy.net).contains(rule));
        let is_raw = rule.as_ref().is_some_and(NetRule::is_raw);
        let text = rule.map_or(template.into(), |rule| rule.to_string());
        let label = html! { (code(&text)) @if fits == Some(false) { (above_ceiling()) } };
        let hint = if template.contains('{') {
            format!("It is {template}, so it follows the settings above.")
        } else {
            String::new()
        };
        let hint = if is_raw {
            format!("The host cannot read what passes on a TCP connection. {hint}")
        } else {
            hint
        };
        choice(
            "address",
            template,
            is_given || self.is_new && fits == Some(true),
            label,
            &hint,
        )
    }

    fn folder(&self, name: &str, most: Access) -> Vec<Markup> {
        let given = self
            .policy
            .dir
            .iter()
            .filter(|text| folder_name(text) == name)
            .map(|text| Folder::split(text));
        let given: BTreeMap<_, _> = given.map(|(_, alias, access)| (alias, access)).collect();
        let aliases: BTreeSet<_> = self
            .ceiling
            .dir
            .keys()
            .map(String::as_str)
            .chain(given.keys().copied())
            .collect();
        let label = if name == ANY_FOLDER {
            String::new()
        } else {
            format!("{name}=")
        };
        // What the deployment has is always among the choices, also where the ceiling has since
        // taken that back.
        let options = |alias: &str| {
            let share = self.ceiling.dir.get(alias);
            html! {
                @for (access, mode, words) in [(Access::Read, "", "read only"), (Access::Write, ":rw", "read and write")] {
                    @let fits = share.is_some_and(|share| share.write || access == Access::Read);
                    @let is_given = given.get(alias) == Some(&access);
                    @if is_given || fits && access <= most {
                        option value={ (label) (alias) (mode) } selected[is_given] {
                            (alias) ", " (words) @if !fits { " (above the ceiling)" }
                        }
                    }
                }
            }
        };
        let select =
            |options| html! { select name="dir" { option value="" { "Not given" } (options) } };
        let wish = if most == Access::Write {
            "It asks to write."
        } else {
            "It asks to read."
        };
        match name {
            _ if aliases.is_empty() => {
                vec![
                    html! { p { (code(name)) " " span.quiet { "The operator has given this tenant no folder." } } },
                ]
            }
            ANY_FOLDER => aliases
                .iter()
                .map(|alias| field(shown(alias), "", select(options(alias))))
                .collect(),
            _ => vec![field(
                code(name),
                wish,
                select(html! { @for alias in &aliases { (options(alias)) } }),
            )],
        }
    }
}
