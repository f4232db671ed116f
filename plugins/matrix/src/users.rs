//! User ids, in settings and in text.

use vivarium_sdk::settings;

/// Whether a setting that lists user ids, server names or `*` takes in this user.
pub fn is_listed(setting: &str, user: &str) -> bool {
    lists(&settings::get(setting).unwrap_or_default(), user)
}

fn lists(list: &str, user: &str) -> bool {
    let Some((_, server)) = user.split_once(':') else {
        return false;
    };
    let mut entries = list
        .split(|c: char| c == ',' || c.is_whitespace())
        .filter(|entry| !entry.is_empty());
    entries.any(|entry| entry == "*" || entry == user || entry.eq_ignore_ascii_case(server))
}

/// The user ids that are written out in a text.
pub fn named_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"@:._=-/+".contains(c));
    words
        .map(|word| word.trim_end_matches(['.', ':']))
        .filter(|word| {
            let parts = word.strip_prefix('@').and_then(|id| id.split_once(':'));
            word.len() <= 255
                && parts.is_some_and(|(local, server)| !local.is_empty() && !server.is_empty())
        })
}

/// Whether the text has this name as a whole word, in any letter case.
pub fn has_name(text: &str, name: &str) -> bool {
    let (text, name) = (text.to_lowercase(), name.trim().to_lowercase());
    !name.is_empty()
        && text.match_indices(&name).any(|(at, _)| {
            !text[..at].ends_with(char::is_alphanumeric)
                && !text[at + name.len()..].starts_with(char::is_alphanumeric)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_takes_in_only_whole_ids_and_servers() {
        let listed = |user| lists(" @a:one.example,\r\nTwo.example ", user);
        assert!(listed("@a:one.example") && listed("@b:two.example"));
        assert!(
            !listed("@b:one.example") && !listed("@a:one.example.net") && !listed("@two.example:x")
        );
        assert!(!lists("", "@a:") && lists("*", "@a:b"));
    }

    #[test]
    fn ids_and_names_are_found_without_their_punctuation() {
        let found: Vec<_> = named_in("@a:x.example: ask (@b:y:8448). me@z.example @c").collect();
        assert_eq!(found, ["@a:x.example", "@b:y:8448"]);
        assert!(has_name("Hi, BOT!", "bot") && !has_name("robots", "bot") && !has_name("a b", ""));
    }
}
