//! The small parts that pages share.

use maud::{Markup, Render, html};
use vivarium_control::Health;
use vivarium_policy::invisible::{class, reveal};

/// Text that is not ours, with its invisible characters written out and marked.
pub fn shown(text: &str) -> Markup {
    let letters: Vec<char> = text.replace("\r\n", "\n").chars().collect();
    html! {
        @for run in letters.chunk_by(|a, b| class(*a).is_some() == class(*b).is_some()) {
            @let text = String::from_iter(run);
            @if class(run[0]).is_some() { mark title="Invisible characters" { (reveal(&text)) } } @else { (text) }
        }
    }
}

pub fn code(text: &str) -> Markup {
    html! { code { (shown(text)) } }
}

/// Shows each text as code, or `none` in words if there are no texts.
pub fn codes(texts: impl IntoIterator<Item = impl ToString>, none: &str) -> Markup {
    let texts: Vec<_> = texts.into_iter().map(|text| text.to_string()).collect();
    html! { @if texts.is_empty() { span.quiet { (none) } } @else { span.codes { @for text in &texts { (code(text)) " " } } } }
}

#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Good,
    Warn,
    Bad,
}

impl Tone {
    fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
        }
    }
}

pub fn badge(tone: Tone, text: impl Render) -> Markup {
    html! { span class={ "badge " (tone.class()) } { (text) } }
}

pub fn health(health: Health) -> Markup {
    let (tone, text) = match health {
        Health::Starting => (Tone::Warn, "Starting"),
        Health::Running => (Tone::Good, "Running"),
        Health::Stopped => (Tone::Bad, "Stopped"),
    };
    badge(tone, html! { span.dot {} (text) })
}

pub fn banner(tone: Tone, title: &str, body: Markup) -> Markup {
    html! { div class={ "banner " (tone.class()) } { strong { (title) } (body) } }
}

pub fn card(title: &str, about: &str, body: Markup) -> Markup {
    html! { section.card { header { h2 { (title) } @if !about.is_empty() { p { (about) } } } (body) } }
}

pub fn empty(title: &str, hint: &str) -> Markup {
    html! { div.empty { strong { (title) } p { (hint) } } }
}

/// An RFC 3339 time, which the script puts in the reader's zone.
pub fn time(at: &str) -> Markup {
    html! { time datetime=(at) { (at) } }
}

/// A table, or `none` if it has no rows. On a narrow screen each row becomes a block, and each cell
/// gets its column's name.
pub fn table<const N: usize>(
    columns: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
    none: Markup,
) -> Markup {
    let rows: Vec<_> = rows.into_iter().collect();
    html! {
        @if rows.is_empty() { (none) } @else {
            table {
                thead { tr { @for column in columns { th scope="col" { (column) } } } }
                tbody { @for row in rows { tr {
                    @for (column, cell) in columns.iter().zip(row) { td data-label=(column) { div { (cell) } } }
                } } }
            }
        }
    }
}

pub fn facts<'a>(rows: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (term, value) in rows { div { dt { (term) } dd { (value) } } } } }
}

/// A form. The script sends it, and shows a failure in it, so that nothing typed is lost.
pub fn form(action: &str, fields: Markup, submit: &str) -> Markup {
    html! {
        form.fields method="post" action=(action) autocomplete="off" {
            (fields)
            p.failure role="alert" {}
            div.actions { button.primary { (submit) } }
            output {}
        }
    }
}

/// A form that is one button. With a question, it is red and asks that first.
pub fn action(
    address: &str,
    values: &[(&str, &str)],
    label: &str,
    question: Option<&str>,
) -> Markup {
    html! {
        form.action method="post" action=(address) data-confirm=[question] {
            @for (name, value) in values { input type="hidden" name=(name) value=(value); }
            button.danger[question.is_some()] { (label) }
            p.failure role="alert" {}
            output {}
        }
    }
}

pub fn field(label: impl Render, hint: &str, control: Markup) -> Markup {
    html! { label.field { span { (label) } (control) @if !hint.is_empty() { small { (shown(hint)) } } } }
}

pub fn lines(label: &str, hint: &str, name: &str, text: &str) -> Markup {
    field(
        label,
        hint,
        html! { textarea name=(name) rows="3" spellcheck="false" { (text) } },
    )
}

/// A box that looks and acts like an `<input>`, but keeps the line breaks that one would drop from
/// what is pasted.
pub fn text_box(name: &str, value: &str, placeholder: Option<&str>, is_required: bool) -> Markup {
    html! {
        textarea.single name=(name) rows="1" placeholder=[placeholder] required[is_required] spellcheck="false"
            autocapitalize="off" autocorrect="off" { "\n" (value) }
    }
}

/// A [`text_box`] that hides what it holds.
pub fn secret_box(name: &str, placeholder: Option<&str>, is_required: bool) -> Markup {
    html! {
        textarea.single.masked name=(name) rows="1" placeholder=[placeholder] required[is_required] spellcheck="false"
            autocapitalize="off" autocorrect="off" autocomplete="off" {}
    }
}

pub fn hidden(name: &str, value: Option<&str>) -> Markup {
    html! { input type="hidden" name=(name) value=[value]; }
}

pub fn choice(name: &str, value: &str, is_on: bool, label: Markup, hint: &str) -> Markup {
    html! {
        label.choice {
            input type="checkbox" name=(name) value=(value) checked[is_on];
            span { (label) @if !hint.is_empty() { small { (shown(hint)) } } }
        }
    }
}

pub fn copyable(text: &str) -> Markup {
    html! { span.copyable { code { (text) } button.small type="button" data-copy=(text) { "Copy" } } }
}

pub fn diff(text: &str) -> Markup {
    let kind = |line: &str| match line.chars().next() {
        Some('+') => "added",
        Some('-') => "removed",
        Some('@' | ' ') | None => "same",
        Some(_) => "subject",
    };
    let lines = text.lines().filter(|line| !line.starts_with("@@"));
    html! { pre.diff tabindex="0" { @for line in lines { span class=(kind(line)) { (shown(line)) "\n" } } } }
}

/// Lines that are added, then lines that are taken away, marked as in a [`diff`].
pub fn difference(added: &[String], removed: &[String]) -> Markup {
    html! {
        pre.diff tabindex="0" {
            @for line in added { span.added { "+ " (shown(line)) "\n" } }
            @for line in removed { span.removed { "- " (shown(line)) "\n" } }
        }
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
