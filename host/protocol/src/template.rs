//! Reading the variables back out of a URI that an RFC 6570 template produced.

use percent_encoding::percent_decode_str;

#[derive(Clone, Debug)]
pub struct UriTemplate {
    prefix: String,
    parts: Vec<Part>,
    query: Option<Vec<String>>,
}

/// A variable, and the text that follows it.
#[derive(Clone, Debug)]
struct Part {
    name: String,
    spans_segments: bool,
    literal: String,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the template {0:?} may hold only `{{name}}` and `{{+name}}`, with text between them, and a final `{{?a,b}}`"
)]
pub struct InvalidTemplate(String);

impl UriTemplate {
    pub fn parse(text: &str) -> Result<Self, InvalidTemplate> {
        let invalid = || InvalidTemplate(text.chars().take(200).collect());
        let name = |name: &str| {
            let fits = !name.is_empty()
                && name
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b"_.".contains(&b));
            fits.then(|| name.to_owned()).ok_or_else(invalid)
        };
        let (path, query) = match text
            .strip_suffix('}')
            .and_then(|text| text.rsplit_once("{?"))
        {
            Some((path, names)) => (
                path,
                Some(names.split(',').map(name).collect::<Result<_, _>>()?),
            ),
            None => (text, None),
        };
        let mut pieces = path.split('{');
        let mut template = Self {
            prefix: pieces.next().unwrap_or_default().into(),
            parts: Vec::new(),
            query,
        };
        for piece in pieces {
            let (expression, literal) = piece.split_once('}').ok_or_else(invalid)?;
            if template
                .parts
                .last()
                .is_some_and(|part| part.literal.is_empty())
            {
                return Err(invalid());
            }
            let reserved = expression.strip_prefix('+');
            template.parts.push(Part {
                name: name(reserved.unwrap_or(expression))?,
                spans_segments: reserved.is_some(),
                literal: literal.into(),
            });
        }
        Ok(template)
    }

    /// The decoded variables, if the URI fits. Each ends where the text after it first appears.
    pub fn matches(&self, uri: &str) -> Option<Vec<(String, String)>> {
        let (path, query) = uri
            .split_once('?')
            .filter(|_| self.query.is_some())
            .unwrap_or((uri, ""));
        let (mut rest, mut variables) = (path.strip_prefix(&self.prefix)?, Vec::new());
        for (index, part) in self.parts.iter().enumerate() {
            let is_last = index + 1 == self.parts.len();
            let value;
            (value, rest) = if is_last {
                (rest.strip_suffix(&part.literal)?, "")
            } else {
                rest.split_once(&part.literal)?
            };
            if !part.spans_segments && (value.is_empty() || value.contains(['/', '?', '#'])) {
                return None;
            }
            variables.push((
                part.name.clone(),
                percent_decode_str(value).decode_utf8().ok()?.into(),
            ));
        }
        let pairs = url::form_urlencoded::parse(query.as_bytes()).into_owned();
        variables.extend(
            pairs.filter(|(name, _)| self.query.iter().flatten().any(|known| known == name)),
        );
        rest.is_empty().then_some(variables)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(template: &str, uri: &str) -> Option<String> {
        let found = UriTemplate::parse(template).unwrap().matches(uri)?;
        Some(
            found
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect::<Vec<_>>()
                .join(" "),
        )
    }

    #[test]
    fn variables_are_read_back_and_decoded() {
        assert_eq!(
            variables("n://{a}/{b}.md", "n://x%20y/c.d.md").unwrap(),
            "a=x y b=c.d"
        );
        assert_eq!(
            variables("f:///{+path}{?v}", "f:///a/b?v=2&w=3").unwrap(),
            "path=a/b v=2"
        );
        assert_eq!(variables("n://{a}", "n://x/y"), None);
        assert_eq!(variables("n://fixed", "n://fixed2"), None);
    }

    #[test]
    fn a_template_that_cannot_be_read_back_is_refused() {
        for template in ["n://{a}{b}", "n://{a", "n://{/a}", "n://{a*}"] {
            assert!(UriTemplate::parse(template).is_err(), "{template}");
        }
    }
}
