//! Text as the terms that are indexed and searched for.

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization as _;
use unicode_segmentation::UnicodeSegmentation as _;

const LONGEST_TERM: usize = 48;

/// Among a few memories these can be rare, and would then count as telling.
const STOP_WORDS: &str = "a about am an and any are as at be been but by can could did do does for from had has have \
    he her him his how i if in is it its me my no not of on or our please she should so than that the their them then \
    there these they this to us was we were what when where which who why will with would you your \
    的 了 是 在 我 你 有 和 吗 呢 什 么 一 不 这 那";

/// The terms in order, with repeats. None has a space.
pub fn of(text: &str) -> Vec<String> {
    let is_accent = |c: &char| ('\u{300}'..='\u{36f}').contains(c);
    let folded: String = text.nfkd().filter(|c| !is_accent(c)).nfc().collect();
    let folded = folded.to_lowercase().replace('’', "'").replace('ß', "ss");
    let stemmer = Stemmer::create(Algorithm::English);
    let (mut terms, mut previous) = (Vec::new(), None);
    for word in folded.split_word_bounds() {
        if !word.contains(is_unspaced) {
            previous = None;
            let parts = word.split(|c: char| c.is_whitespace() || ".:_".contains(c));
            for part in parts.filter(|part| part.contains(char::is_alphanumeric)) {
                if !is_stop_word(part.strip_suffix("'s").unwrap_or(part)) {
                    terms.push(stemmer.stem(part).chars().take(LONGEST_TERM).collect());
                }
            }
            continue;
        }
        // With no dictionary to find words by, each pair of neighbours stands for one.
        for letter in word.chars() {
            terms.extend(
                previous
                    .replace(letter)
                    .map(|previous| String::from_iter([previous, letter])),
            );
            if can_be_a_word(letter) && !is_stop_word(&letter.to_string()) {
                terms.push(letter.into());
            }
        }
    }
    terms
}

fn is_stop_word(word: &str) -> bool {
    STOP_WORDS.split(' ').any(|stop| stop == word)
}

/// Han and Hangul.
fn can_be_a_word(letter: char) -> bool {
    matches!(letter, '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7a3}' | '\u{20000}'..='\u{3ffff}')
}

/// Those, with Thai, Lao, Myanmar, Khmer and kana. Korean has spaces, but not before its particles.
fn is_unspaced(letter: char) -> bool {
    can_be_a_word(letter)
        || matches!(letter, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3040}'..='\u{30ff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_accents_width_and_endings_make_no_difference() {
        assert_eq!(
            of("\u{feff}The CAFÉ’s ｄｏｇｓ,\r\nStraße"),
            of("cafe\u{301} dog strasse")
        );
        assert_eq!(of("What is it?"), [""; 0]);
    }

    #[test]
    fn a_word_is_found_inside_text_without_spaces() {
        for (text, word) in [
            ("我的猫叫小白", "猫"),
            ("東京タワーに行った", "タワー"),
            ("서울에서 만나요", "서울"),
            ("ฉันชอบแมวมาก", "แมว"),
        ] {
            assert!(
                !of(word).is_empty() && of(word).iter().all(|term| of(text).contains(term)),
                "{word} in {text}"
            );
        }
    }
}
