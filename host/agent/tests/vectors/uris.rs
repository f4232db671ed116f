//! `mcpl://` addresses (MCPL §18).

use serde_json::Value;
use vivarium_protocol::mcpl::{InvalidUri, Uri};

use crate::text;

pub fn check(case: &Value) {
    let why = match text(&case["input"]).parse::<Uri>() {
        Ok(uri) => {
            let expected = ["input", "canonical", "resolved"].map(|form| text(&case[form]));
            return assert_eq!(
                [uri.configured(), uri.canonical(), uri.resolved().as_str()],
                expected
            );
        }
        Err(InvalidUri::Scheme) => "scheme",
        Err(InvalidUri::EmptyAuthority) => "authority",
        Err(InvalidUri::Userinfo) => "userinfo",
        Err(InvalidUri::Fragment) => "fragment",
        Err(InvalidUri::DotSegment) => "dot-segment",
        Err(InvalidUri::Syntax(_)) => "syntax",
    };
    assert_eq!(case["rejected"], why);
}
