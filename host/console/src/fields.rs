//! The fields of a form or a query, where a name may repeat.

use std::collections::BTreeMap;

use axum::extract::{FromRequest, Request};
use vivarium_control::Precondition;
use vivarium_gateway::read_body;

use crate::answer::{Answer, Problem};

const MAX_FORM_BYTES: usize = 256 << 10;

pub struct Fields(Vec<(String, String)>);

impl<S: Sync> FromRequest<S> for Fields {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        Ok(Self::parse(
            &read_body(request.into_body(), MAX_FORM_BYTES).await?,
        ))
    }
}

impl Fields {
    pub fn parse(bytes: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(bytes).into_owned().collect())
    }

    /// The trimmed value of a field, which is empty if there is no such field.
    pub fn get(&self, name: &str) -> &str {
        self.0
            .iter()
            .find(|(key, _)| key == name)
            .map_or("", |(_, value)| trim(value))
    }

    pub fn given(&self, name: &str) -> Option<String> {
        Some(self.get(name))
            .filter(|value| !value.is_empty())
            .map(String::from)
    }

    /// The lines that are not blank, of every field with this name.
    pub fn lines(&self, name: &str) -> Vec<String> {
        let values = self
            .0
            .iter()
            .filter(|(key, _)| key == name)
            .flat_map(|(_, value)| value.lines());
        values
            .map(trim)
            .filter(|line| !line.is_empty())
            .map(String::from)
            .collect()
    }

    /// Lines of the form `NAME=VALUE`, with no name on two of them.
    pub fn pairs(&self, name: &str) -> Answer<BTreeMap<String, String>> {
        let mut pairs = BTreeMap::new();
        for line in self.lines(name) {
            let Some((key, value)) = line.split_once('=') else {
                return Err(Problem::invalid(format!(
                    "write NAME=VALUE on each line, not `{line:.80}`"
                )));
            };
            if pairs
                .insert(key.trim().to_owned(), value.trim().to_owned())
                .is_some()
            {
                return Err(given_twice(key.trim()));
            }
        }
        Ok(pairs)
    }

    /// The precondition that the form's subject is still as its page showed it.
    pub fn expected(&self) -> Precondition {
        self.given("etag")
            .map_or(Precondition::None, |etag| Precondition::OneOf(vec![etag]))
    }

    /// The fields whose names start with a prefix, without it, as they were typed.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0
            .iter()
            .filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, &**value)))
    }
}

pub fn given_twice(name: &str) -> Problem {
    Problem::invalid(format!(
        "the name `{name:.64}` is given twice: keep one of them"
    ))
}

fn trim(text: &str) -> &str {
    vivarium_protocol::text::without_bom(text).trim()
}

/// The text that [`Fields::pairs`] reads.
pub fn pair_lines<'a>(pairs: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    pairs
        .into_iter()
        .map(|(name, value)| format!("{name}={value}\n"))
        .collect()
}
