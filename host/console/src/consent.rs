//! The fields of the consent form: one for each thing that a plugin asks for.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use vivarium_control::{Ceiling, Isolate, SecretView, Terms};
use vivarium_policy::{Access, Folder, Manifest, NetRule, Risk};

use crate::{
    fields::pair_lines,
    needs::{ANY_FOLDER, Need, needs, risk_choice, secret_use},
    widgets::{Tone, badge, banner, choice, code, field, lines, shown},
};

pub struct Consent<'a> {
    pub manifest: &'a Manifest,
    pub ceiling: &'a Ceiling,
    /// What it has so far.
    pub terms: &'a Terms,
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

/// An `<input>` would drop the line ends of a value that has some.
fn value_input(name: &str, value: Option<&String>, placeholder: Option<&str>, is_required: bool) -> Markup {
    html! {
        @if let Some(text) = value.filter(|text| text.contains('\n')) { textarea name=(name) { "\n" (text) } }
        @else { input name=(name) value=[value] placeholder=[placeholder] required[is_required] spellcheck="false"; }
    }
}

impl Consent<'_> {
    pub fn fields(&self) -> Markup {
        let Self { manifest, terms, .. } = self;
        let (mut addresses, mut folders, mut secrets) =
            (BTreeSet::new(), BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
        let (mut variables, mut webhooks) = (BTreeSet::new(), BTreeSet::new());
        for (need, _) in needs(manifest) {
            match need {
                Need::Address(template) => _ = addresses.insert(template),
                Need::Folder(name, access) => {
                    _ = folders.insert(name, access.max(*folders.get(name).unwrap_or(&access)))
                }
                Need::Secret(name, need) => _ = secrets.entry(name).or_default().insert(secret_use(need)),
                Need::Variable(name) => _ = variables.insert(&**name),
                Need::Webhook(name) => _ = webhooks.insert(name),
            }
        }
        if manifest.open {
            folders.insert(ANY_FOLDER, Access::Write);
            variables.extend(terms.env.keys().map(String::as_str));
        }
        let settings = manifest.settings.iter().map(|(name, setting)| {
            let (default, value) = (setting.default.as_deref(), terms.set.get(&**name));
            let input = value_input(&format!("set.{name}"), value, default, setting.required && default.is_none());
            field(code(name), &setting.description, input)
        });
        let secret_fields = secrets.iter().map(|(name, uses)| {
            let is_set = self.secrets.iter().any(|secret| secret.name == ***name && secret.caller.is_none());
            let kept = is_set.then_some("Unchanged");
            let input = html! { input type="password" name={ "secret." (name) } placeholder=[kept] autocomplete="new-password"; };
            field(code(name), &Vec::from_iter(uses.iter().map(String::as_str)).join("; "), input)
        });
        let variable =
            |name: &&str| field(code(name), "", value_input(&format!("env.{name}"), terms.env.get(*name), None, false));
        let is_offered =
            |risk: &Risk| self.ceiling.allow.iter().any(|text| text.parse::<Risk>().is_ok_and(|own| own == *risk));
        let asked: Vec<_> = addresses.iter().filter_map(|template| self.rule(template)).collect();
        let others = rules(&terms.net).into_iter().filter(|rule| !asked.contains(rule));
        let others: String = others.map(|rule| format!("{rule}\n")).collect();
        html! {
            @if manifest.open {
                (banner(Tone::Warn, "It takes whatever it is given", html! { p { "It does not list all that it needs. Give it the least that works." } }))
            } @else if needs(manifest).is_empty() {
                (banner(Tone::Good, "Nothing outside its sandbox", html! { p { "It asks for no address, folder or secret." } }))
            }
            (group("Settings", settings))
            (group("Reach these addresses", addresses.iter().map(|template| self.address(template))))
            (group("Use these folders", folders.iter().flat_map(|(name, access)| self.folder(name, *access))))
            (group("Use these secrets", secret_fields))
            (group("Read these variables", variables.iter().map(variable)))
            (group("Receive these webhooks", webhooks.iter().map(|name| html! { p { (code(name)) } })))
            (group("Accept these risks", Risk::ALL.into_iter().filter(is_offered).map(|risk| risk_choice(risk, &terms.allow))))
            details open[manifest.open || !others.is_empty()] {
                summary { "More options" }
                div.stack {
                    (choice("isolate", "caller", terms.isolate == Isolate::Caller, html! { "Keep callers apart" },
                        "Each token gets its own state, events and secrets."))
                    (lines("Other addresses", "One on each line, for a narrower rule than it asks for.", "net", &others))
                    @if manifest.open {
                        @for text in terms.dir.iter().filter(|text| Folder::split(text).0.is_some_and(|name| !folders.contains_key(&*name))) {
                            (choice("dir", text, true, html! { "Folder " (code(text)) }, ""))
                        }
                        (lines("Other variables", "NAME=VALUE on each line.", "env", ""))
                    }
                    (lines("Only these tools", "One on each line. Empty means all.", "tool", &terms.tool.as_deref().unwrap_or_default().join("\n")))
                    (lines("Limits", "NAME=VALUE on each line, such as memory=32MiB.", "limit", &pair_lines(&terms.limit)))
                    (lines("Arguments", "One on each line, for a server that takes some.", "args", &terms.args.join("\n")))
                }
            }
        }
    }

    fn rule(&self, template: &str) -> Option<NetRule> {
        self.manifest.address(template, |name| self.terms.set.get(name).map(String::as_str))
    }

    /// A new deployment starts with those ticked that the ceiling allows; any other, with those that it has.
    fn address(&self, template: &str) -> Markup {
        let rule = self.rule(template);
        let fits = rule.as_ref().map(|rule| rules(&self.ceiling.net).iter().any(|most| most.covers(rule)));
        let is_given = rule.as_ref().is_some_and(|rule| rules(&self.terms.net).contains(rule));
        let text = rule.map_or(template.into(), |rule| rule.to_string());
        let label = html! { (code(&text)) @if fits == Some(false) { " " (badge(Tone::Warn, "Above the ceiling")) } };
        let hint = if template.contains('{') {
            format!("It is {template}, so it follows the settings above.")
        } else {
            String::new()
        };
        choice("address", template, fits == Some(true) && (self.is_new || is_given), label, &hint)
    }

    fn folder(&self, name: &str, most: Access) -> Vec<Markup> {
        let label = if name == ANY_FOLDER { String::new() } else { format!("{name}=") };
        let options = |alias: &str, may_write: bool| {
            let modes = [("", "read only"), (":rw", "read and write")];
            html! {
                @for (mode, words) in &modes[..if may_write && most == Access::Write { 2 } else { 1 }] {
                    @let value = format!("{label}{alias}{mode}");
                    @let (name, _, access) = Folder::split(&value);
                    @let is_given = self.terms.dir.iter().map(|text| Folder::split(text))
                        .any(|given| given.0 == name && given.1 == alias && given.2.min(most) == access);
                    option value=(value) selected[is_given] { (alias) ", " (words) }
                }
            }
        };
        let select = |options| html! { select name="dir" { option value="" { "Not given" } (options) } };
        let wish = if most == Access::Write { "It asks to write." } else { "It asks to read." };
        let shares = self.ceiling.dir.iter();
        match name {
            _ if self.ceiling.dir.is_empty() => {
                vec![html! { p { (code(name)) " " span.quiet { "The operator has given this tenant no folder." } } }]
            }
            ANY_FOLDER => {
                shares.map(|(alias, share)| field(shown(alias), "", select(options(alias, share.write)))).collect()
            }
            _ => vec![field(
                code(name),
                wish,
                select(html! { @for (alias, share) in shares { (options(alias, share.write)) } }),
            )],
        }
    }
}
