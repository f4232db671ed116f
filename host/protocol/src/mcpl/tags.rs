//! Event tags (MCPL §16).

const MAX_TAGS: usize = 64;
const MAX_TAG_BYTES: usize = 255;

/// The reserved vocabulary of MCPL §16.2, without its `chat:` prefix.
const CHAT: &[&str] = &[
    "addressed",
    "ambient",
    "broadcast",
    "command",
    "deleted",
    "dm",
    "edited",
    "from-agent",
    "from-bot",
    "from-human",
    "from-self",
    "group",
    "has-audio",
    "has-file",
    "has-image",
    "has-link",
    "mention",
    "private",
    "reaction",
    "reaction-remove",
    "reply",
    "system",
    "thread",
    "to-self",
];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidTag {
    #[error(
        "the tag {0:?} is not `namespace:value` or `namespace:key=value` in ASCII letters, digits and `._:-`"
    )]
    Shape(String),
    #[error("the tag {0:?} is in a reserved namespace, and MCPL does not define it")]
    Reserved(String),
    #[error("an event has at most {MAX_TAGS} tags of {MAX_TAG_BYTES} bytes")]
    TooMany,
}

pub fn check(tag: &str) -> Result<(), InvalidTag> {
    let is_word = |word: &str| {
        !word.is_empty()
            && word
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"._:-".contains(&b))
    };
    match tag.split_once(':') {
        Some(("chat", value)) if CHAT.contains(&value) => Ok(()),
        Some(("chat" | "mcpl", _)) => Err(InvalidTag::Reserved(tag.into())),
        Some((namespace, value)) if is_word(namespace) && value.splitn(2, '=').all(is_word) => {
            Ok(())
        }
        _ => Err(InvalidTag::Shape(tag.into())),
    }
}

/// The tags as a sorted set with the core implications spelled out (MCPL §16.3).
pub fn close(mut tags: Vec<String>) -> Vec<String> {
    let has =
        |tags: &[String], wanted: &[&str]| tags.iter().any(|tag| wanted.contains(&tag.as_str()));
    if has(&tags, &["chat:dm"]) {
        tags.push("chat:private".into());
    }
    if has(
        &tags,
        &["chat:mention", "chat:reply", "chat:dm", "chat:addressed"],
    ) {
        tags.push("chat:addressed".into());
        tags.retain(|tag| tag != "chat:ambient");
    }
    tags.sort();
    tags.dedup();
    tags
}

/// Checks a producer's tags and [`close`]s them.
pub fn normalize(tags: Vec<String>) -> Result<Vec<String>, InvalidTag> {
    if tags.len() > MAX_TAGS || tags.iter().any(|tag| tag.len() > MAX_TAG_BYTES) {
        return Err(InvalidTag::TooMany);
    }
    tags.iter().try_for_each(|tag| check(tag))?;
    Ok(close(tags))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_needs_a_namespace_that_is_not_reserved() {
        for good in ["files:created", "github:repo=a.b", "chat:system"] {
            assert_eq!(check(good), Ok(()));
        }
        for bad in [
            "mention",
            ":a",
            "a:",
            "a:b=",
            "a:b c",
            "a:é",
            "chat:urgent",
            "mcpl:x",
        ] {
            assert!(check(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn closure_adds_implied_tags_and_drops_ambient() {
        let tags = ["chat:dm", "chat:ambient", "chat:system", "chat:dm"]
            .map(String::from)
            .to_vec();
        assert_eq!(
            close(tags),
            ["chat:addressed", "chat:dm", "chat:private", "chat:system"]
        );
    }
}
