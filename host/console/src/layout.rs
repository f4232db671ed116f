//! What surrounds every page.

use maud::{DOCTYPE, Markup, html};
use vivarium_control::{DeploymentView, Right};

use crate::{
    HOME,
    visitor::{Visitor, label, with_query},
    widgets::{Tone, action, badge, health, shown},
};

const ICON: &str = "/console/assets/icon.svg";

fn document(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Vivarium" }
                link rel="icon" href=(ICON);
                link rel="stylesheet" href="/console/assets/console.css";
                script type="module" src="/console/assets/console.js" {}
            }
            body {
                noscript { p.banner.warn { "The console needs JavaScript to send its forms." } }
                (body)
                div #notice role="status" {}
            }
        }
    }
}

fn brand() -> Markup {
    html! { a.brand href=(HOME) { img src=(ICON) alt="" width="26" height="26"; "Vivarium" } }
}

/// A page with nowhere else to go.
pub fn alone(title: &str, body: Markup) -> Markup {
    document(
        title,
        html! { main.alone { (brand()) div.card { h1 { (title) } (body) } } },
    )
}

/// Links to those of the pages that the visitor may open.
fn links(visitor: &Visitor, current: &str, pages: &[(&str, String, Right)]) -> Markup {
    html! {
        @for (title, address, _) in pages.iter().filter(|(.., right)| visitor.may_open(*right)) {
            a href=(address) aria-current=[(*title == current).then_some("page")] { (title) }
        }
    }
}

pub fn heading(title: &str, about: &str, aside: Markup) -> Markup {
    html! { header.heading { div { h1 { (title) } p { (about) } } (aside) } }
}

impl Visitor {
    /// A whole page. `section` is the entry of the navigation that it belongs to.
    pub fn page(&self, section: &str, title: &str, body: Markup) -> Markup {
        let mut pages = vec![
            ("Usage", self.in_scope("usage", &[]), Right::View),
            ("Tokens", self.in_scope("tokens", &[]), Right::Manage),
            ("Audit log", self.in_scope("audit", &[]), Right::View),
        ];
        match self.scope() {
            Some(_) => {
                pages.insert(0, ("Deployments", self.in_tenant(""), Right::Know));
                pages.push(("Ceiling", self.in_tenant("/ceiling"), Right::View));
            }
            None => pages.insert(0, ("Tenants", HOME.into(), Right::Know)),
        }
        let body = html! {
            a.skip href="#main" { "Skip to the content" }
            div.shell {
                aside {
                    (brand())
                    nav aria-label="Sections" {
                        @if self.scope().is_some() && self.who.is_operator() { a.up href=(HOME) { "All tenants" } }
                        p.scope { (self.scope().unwrap_or("Installation")) }
                        (links(self, section, &pages))
                    }
                    div.account data-visitor=(label(&self.who)) {
                        div { strong { (shown(&self.who.identity)) } small { (self.who.role) } }
                        (action("/console/sign-out", &[], "Sign out", None))
                    }
                }
                main #main {
                    div #pinned {
                        div #switched.banner.warn role="alert" hidden {
                            strong { "You are no longer signed in as " (shown(&self.who.identity)) }
                            p { "This page can do nothing until you are again. " a href=(HOME) { "Go to the console" } }
                        }
                    }
                    (body)
                }
            }
        };
        document(title, body)
    }

    pub fn deployment_page(&self, view: &DeploymentView, tab: &str, body: Markup) -> Markup {
        let tabs = [
            ("Overview", self.here(""), Right::Know),
            ("Permissions", self.here("/permissions"), Right::View),
            ("Activity", self.here("/activity"), Right::View),
            ("Delivery", self.here("/delivery"), Right::View),
            ("Tools", self.here("/tools"), Right::Call),
            ("Secrets", self.here("/secrets"), Right::Know),
        ];
        let body = html! {
            header.heading {
                div {
                    div.title {
                        h1 { (view.name) }
                        span #health data-live { (health(view.health)) }
                        @if view.declared { (badge(Tone::Plain, "Declared in a file")) }
                    }
                    p { (shown(view.description.as_deref().unwrap_or_default())) }
                }
                @if self.may_change(view) {
                    a.button href=(with_query(&self.in_tenant("/deploy"), &[("name", &view.name)])) { "Upgrade" }
                }
            }
            nav.tabs aria-label="This deployment" { (links(self, tab, &tabs)) }
            (body)
        };
        self.page("Deployments", &format!("{tab} · {}", view.name), body)
    }
}
