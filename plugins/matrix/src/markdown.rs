//! Markdown as the HTML that Matrix clients show.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, html};

/// The schemes that the specification allows in a link.
const SCHEMES: [&str; 5] = ["https:", "http:", "ftp:", "mailto:", "magnet:"];

/// None for text that has no formatting. HTML in the text stays text.
pub fn to_html(text: &str) -> Option<String> {
    let (mut is_formatted, mut open_links, mut events) = (false, Vec::new(), Vec::new());
    for event in Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
        let event = match event {
            Event::Html(markup) | Event::InlineHtml(markup) => Event::Text(markup),
            Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
            // In a chat, a new line is meant.
            Event::SoftBreak => Event::HardBreak,
            // Clients show only images from the content repository, so the others become links.
            Event::Start(
                Tag::Link {
                    link_type,
                    dest_url,
                    title,
                    id,
                }
                | Tag::Image {
                    link_type,
                    dest_url,
                    title,
                    id,
                },
            ) => {
                let is_allowed = SCHEMES
                    .iter()
                    .any(|scheme| dest_url.to_ascii_lowercase().starts_with(scheme));
                open_links.push(is_allowed);
                if !is_allowed {
                    continue;
                }
                Event::Start(Tag::Link {
                    link_type,
                    dest_url,
                    title,
                    id,
                })
            }
            Event::End(TagEnd::Link | TagEnd::Image) if open_links.pop() == Some(true) => {
                Event::End(TagEnd::Link)
            }
            Event::End(TagEnd::Link | TagEnd::Image) => continue,
            event => event,
        };
        is_formatted |= !matches!(
            event,
            Event::Text(_)
                | Event::HardBreak
                | Event::Start(Tag::Paragraph)
                | Event::End(TagEnd::Paragraph)
        );
        events.push(event);
    }
    is_formatted.then(|| {
        let mut markup = String::new();
        html::push_html(&mut markup, events.into_iter());
        markup.trim_end().into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_text_gets_no_html() {
        assert_eq!(to_html("2 * 3 < 7 & <b>so</b>\r\n\r\non"), None);
    }

    #[test]
    fn markup_and_unsafe_links_stay_text() {
        let html = to_html("**a** <img src=x> [b](javascript:c) ![d](https://e.example/f)");
        assert_eq!(
            html.unwrap(),
            "<p><strong>a</strong> &lt;img src=x&gt; b <a href=\"https://e.example/f\">d</a></p>"
        );
    }
}
