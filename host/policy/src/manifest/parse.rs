//! Reading a manifest, and showing where it is wrong.

use std::fmt;

use serde_json::json;
use vivarium_protocol::{
    Printable,
    mcpl::{self, Capability},
};

use super::{Feature, MAX_FEATURES, Manifest, Needs, UNNAMED, Webhook, expand};
use crate::{Name, NetRule};

const MAX_BYTES: usize = 256 * 1024;

/// A mistake in a manifest, with the line that holds it.
#[derive(Debug)]
pub struct ManifestError {
    cause: String,
    place: Option<(usize, usize, String)>,
}

impl ManifestError {
    fn new(text: &str, offset: Option<usize>, cause: String) -> Self {
        let place = offset.and_then(|offset| text.get(..offset)).map(|before| {
            let start = before.rfind('\n').map_or(0, |newline| newline + 1);
            let source = text[start..]
                .lines()
                .next()
                .unwrap_or_default()
                .chars()
                .take(200)
                .collect();
            (
                before.matches('\n').count() + 1,
                before[start..].chars().count() + 1,
                source,
            )
        });
        Self { cause, place }
    }
}

impl fmt::Display for ManifestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = Printable::line(self.cause.trim_end());
        match &self.place {
            Some((line, column, source)) => {
                write!(
                    f,
                    "line {line}, column {column}: {cause}\n  {line} | {}",
                    Printable::block(source)
                )
            }
            None => cause.fmt(f),
        }
    }
}

impl std::error::Error for ManifestError {}

/// A mistake that only the whole manifest shows, and a piece of text by which to find its line.
struct Mistake<'a>(&'a str, String);

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, ManifestError> {
        if text.len() > MAX_BYTES {
            return Err(ManifestError::new(
                text,
                None,
                format!("a manifest has at most {} KiB", MAX_BYTES / 1024),
            ));
        }
        let text = vivarium_protocol::text::without_bom(text);
        let manifest: Self = toml::from_str(text).map_err(|error| {
            ManifestError::new(
                text,
                error.span().map(|span| span.start),
                error.message().into(),
            )
        })?;
        manifest
            .check()
            .map_err(|Mistake(near, cause)| ManifestError::new(text, locate(text, near), cause))?;
        Ok(manifest)
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.check().is_ok()
    }

    fn check(&self) -> Result<(), Mistake<'_>> {
        if self.features.len() > MAX_FEATURES {
            return Err(Mistake(
                "features",
                format!("a plugin has at most {MAX_FEATURES} feature sets"),
            ));
        }
        for (name, feature) in &self.features {
            feature.check(name)?;
        }
        for needs in self.all_needs() {
            self.check_needs(needs)?;
        }
        for (name, webhook) in &self.webhooks {
            webhook
                .check()
                .map_err(|cause| Mistake(name, format!("in the webhook `{name}`, {cause}")))?;
        }
        match self
            .webhooks
            .keys()
            .find(|name| !self.all_needs().any(|needs| needs.webhooks.contains(name)))
        {
            Some(name) => Err(Mistake(
                name,
                format!("no `needs.webhooks` names the webhook `{name}`"),
            )),
            None => Ok(()),
        }
    }

    fn check_needs<'a>(&'a self, needs: &'a Needs) -> Result<(), Mistake<'a>> {
        for name in needs.dirs.keys().filter(|name| *name != UNNAMED) {
            name.parse::<Name>()
                .map_err(|error| Mistake(name, error.to_string()))?;
        }
        for name in needs.secrets.keys() {
            if self
                .webhooks
                .keys()
                .filter_map(|webhook| self.signature(webhook))
                .any(|signature| signature.secret == *name)
            {
                return Err(Mistake(
                    name,
                    format!(
                        "the secret `{name}` checks a webhook's signature, so the plugin cannot also use it"
                    ),
                ));
            }
        }
        for rule in needs
            .net
            .iter()
            .chain(needs.secrets.values().flat_map(|secret| &secret.to))
        {
            let expanded = expand(rule, |name| self.settings.contains_key(name).then_some(""))
                .map_err(|name| {
                    Mistake(
                        rule,
                        format!("there is no setting `{name}` under [settings]"),
                    )
                })?;
            if expanded == *rule {
                NetRule::parse_need(rule).map_err(|error| {
                    Mistake(rule, format!("`{rule}` is not a network rule: {error}"))
                })?;
            }
        }
        Ok(())
    }
}

impl Webhook {
    fn check(&self) -> Result<(), String> {
        match &self.signature {
            None if self.unique_bodies => Err("`unique-bodies` needs a `signature`".into()),
            None => Ok(()),
            Some(signature) if self.unique_bodies && signature.form.has_id() => {
                Err("the signed id tells deliveries apart, so leave out `unique-bodies`".into())
            }
            Some(signature) => signature.form.check(),
        }
    }
}

impl Feature {
    fn check<'a>(&self, name: &'a Name) -> Result<(), Mistake<'a>> {
        if self.uses.is_empty() {
            return Err(Mistake(
                name,
                format!("the feature set `{name}` must list at least one capability in `uses`"),
            ));
        }
        if self.uses.has(Capability::InferenceStreaming)
            && !self.uses.has(Capability::InferenceRequest)
        {
            return Err(Mistake(
                name,
                format!(
                    "the feature set `{name}` streams inference, so it must also use `inferenceRequest`"
                ),
            ));
        }
        let declaration = json!({"featureSets": {"any": {"tagOntology": self.tag_ontology}}});
        mcpl::manifest::revision(&declaration)
            .map(drop)
            .map_err(|error| Mistake(name, format!("in the tag-ontology of `{name}`, {error}")))
    }
}

/// The first mention outside a comment, preferring one that is quoted or ends a table's name.
fn locate(text: &str, near: &str) -> Option<usize> {
    let is_code = |offset: &usize| {
        !text[..*offset]
            .rsplit('\n')
            .next()
            .is_some_and(|line| line.contains('#'))
    };
    let spellings = [
        format!("{near}\"]"),
        format!("{near}]"),
        format!("\"{near}\""),
        near.into(),
    ];
    spellings.iter().find_map(|spelling| {
        text.match_indices(spelling)
            .map(|(offset, _)| offset)
            .take(100)
            .find(is_code)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "name = \"a\"\nversion = \"1\"\n\n[features.b]\ndescription = \"B\"\nuses = [\"tools\"]\nneeds.dirs.out = \"write\"\n";

    #[test]
    fn a_manifest_reads_the_same_however_it_was_saved() {
        let saved = format!(
            "\u{feff}\r\n\r\n{}",
            CLEAN.replace('\n', "  \r\n").replace("write", "Write")
        );
        assert_eq!(
            Manifest::parse(&saved).unwrap(),
            Manifest::parse(CLEAN).unwrap()
        );
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (from, to, expected) in [
            ("uses", "usse", "line 6, column 1: unknown field `usse`"),
            (
                "tools",
                "tool",
                "line 6, column 8: unknown capability `tool`",
            ),
            (
                "\"tools\"",
                "",
                "line 4, column 11: the feature set `b` must list",
            ),
            (
                "dirs.out = \"write\"",
                "net = [\"{settings.x}\"]",
                "line 7, column 15: there is no setting `x`",
            ),
            (
                "dirs.out",
                "dirs.\"../x\"",
                "line 7, column 12: \"../x\" is not a name",
            ),
        ] {
            let error = Manifest::parse(&CLEAN.replace(from, to))
                .unwrap_err()
                .to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
