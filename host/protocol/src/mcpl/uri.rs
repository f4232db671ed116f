//! `mcpl://` addresses (MCPL §18).

use std::str::FromStr;

use url::Url;

const SCHEME: &str = "mcpl://";

/// An `mcpl://` address with its three values (§18.4). Two are equal when their canonical forms
/// are.
#[derive(Clone, Debug)]
pub struct Uri {
    configured: String,
    canonical: String,
    resolved: Url,
}

/// The forms of §18.1.1, each of which a URL parser would silently give another meaning.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InvalidUri {
    #[error("it must start with `mcpl://`")]
    Scheme,
    #[error("it names no host")]
    EmptyAuthority,
    #[error("it may not have a user name or password before the host")]
    Userinfo,
    #[error("it may not have a `#` fragment")]
    Fragment,
    #[error("its path may not have a `.` or `..` segment")]
    DotSegment,
    #[error(transparent)]
    Syntax(#[from] url::ParseError),
}

impl Uri {
    /// What was written, byte for byte.
    pub fn configured(&self) -> &str {
        &self.configured
    }

    pub fn canonical(&self) -> &str {
        &self.canonical
    }

    /// The `wss://` address to dial.
    pub fn resolved(&self) -> &Url {
        &self.resolved
    }
}

impl PartialEq for Uri {
    fn eq(&self, other: &Self) -> bool {
        self.canonical == other.canonical
    }
}

impl Eq for Uri {}

impl FromStr for Uri {
    type Err = InvalidUri;

    fn from_str(configured: &str) -> Result<Self, InvalidUri> {
        // The checks must see what the parser will: it drops these characters, and reads `\` as
        // `/`.
        let text = configured
            .trim_matches(|c| c <= ' ')
            .replace(['\t', '\n', '\r'], "");
        let (scheme, rest) = text
            .split_at_checked(SCHEME.len())
            .ok_or(InvalidUri::Scheme)?;
        if !scheme.eq_ignore_ascii_case(SCHEME) {
            return Err(InvalidUri::Scheme);
        }
        if rest.contains('#') {
            return Err(InvalidUri::Fragment);
        }
        let mut segments = rest
            .split_once('?')
            .map_or(rest, |(before, _)| before)
            .split(['/', '\\']);
        match segments.next() {
            None | Some("") => return Err(InvalidUri::EmptyAuthority),
            Some(authority) if authority.contains('@') => return Err(InvalidUri::Userinfo),
            Some(_) => {}
        }
        if segments.any(|segment| {
            matches!(
                &*segment.to_ascii_lowercase().replace("%2e", "."),
                "." | ".."
            )
        }) {
            return Err(InvalidUri::DotSegment);
        }
        let resolved = Url::parse(&format!("wss://{rest}"))?;
        let canonical = resolved.as_str().replacen("wss://", SCHEME, 1);
        Ok(Self {
            configured: configured.into(),
            canonical,
            resolved,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_keeps_what_was_written_and_resolves_to_tls() {
        for (written, rest) in [
            ("mcpl://localhost", "localhost/"),
            (
                "McPl://Plugins.TEST:443?z=1&a=2&a=3",
                "plugins.test/?z=1&a=2&a=3",
            ),
            (
                "mcpl://bücher.test:80/%7et%2Fx",
                "xn--bcher-kva.test:80/%7et%2Fx",
            ),
            (
                "mcpl://[FE80::A]:9/...?next=/../@",
                "[fe80::a]:9/...?next=/../@",
            ),
        ] {
            let uri: Uri = written.parse().unwrap();
            assert_eq!(uri.configured(), written);
            assert_eq!(uri.canonical(), format!("mcpl://{rest}"));
            assert_eq!(uri.resolved().as_str(), format!("wss://{rest}"));
            assert_eq!(uri, uri.canonical().parse().unwrap());
        }
    }

    #[test]
    fn forms_that_a_parser_would_retarget_are_refused() {
        use InvalidUri::*;
        for (written, why) in [
            ("mcpls://a/", Scheme),
            ("mcpl:a", Scheme),
            ("mcpl:///a", EmptyAuthority),
            ("mcpl://\\a", EmptyAuthority),
            ("mcpl://\t/a", EmptyAuthority),
            ("mcpl://?a", EmptyAuthority),
            ("mcpl://@a/", Userinfo),
            ("mcpl://a/?b#", Fragment),
            ("mcpl://a/b/.%2E/c", DotSegment),
            ("mcpl://a/b\\..\\c", DotSegment),
            ("mcpl://a/b/.\n./c", DotSegment),
            ("mcpl://a/b/.. ", DotSegment),
            ("mcpl://a/.?b", DotSegment),
            ("mcpl://a:65536/", Syntax(url::ParseError::InvalidPort)),
        ] {
            assert_eq!(written.parse::<Uri>(), Err(why), "{written:?}");
        }
    }
}
