//! A page as Markdown.

use htmd::{
    Element, HtmlToMarkdown,
    element_handler::{HandlerResult, Handlers},
    node::Node,
    options::{BulletListMarker, Options},
};
use vivarium_sdk::http::Url;

use crate::page::Page;

/// The error ends the sentence "… because".
pub fn convert(html: &str, url: &Url) -> Result<String, String> {
    let Page { title, document } = Page::parse(html, url)?;
    let options = Options {
        bullet_list_marker: BulletListMarker::Dash,
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        ..Default::default()
    };
    let converter = HtmlToMarkdown::builder()
        .options(options)
        .add_handler(vec!["table"], table)
        .build();
    let body = converter
        .convert(&document)
        .map_err(|error| error.to_string())?;
    let body = body.trim();
    if title.is_empty()
        || body.is_empty()
        || body
            .lines()
            .next()
            .is_some_and(|first| first.ends_with(&title))
    {
        return Ok(body.into());
    }
    Ok(format!("Title: {title}\n\n{body}"))
}

/// The converter's own tables lose row headings, and pad every cell to the width of the widest.
fn table(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let text = |node: &Node| handlers.walk_children(node, element.context).content;
    let is_layout = element
        .node
        .children()
        .iter()
        .any(|child| holds_blocks(&child));
    let mut blocks = Vec::new();
    let mut rows = Vec::new();
    for section in element.node.children().iter() {
        if section.tag_name() == Some("caption") {
            blocks.push(text(&section).trim().to_owned());
            continue;
        }
        for row in section
            .children()
            .iter()
            .filter(|row| row.tag_name() == Some("tr"))
        {
            let mut cells = Vec::new();
            for cell in row
                .children()
                .iter()
                .filter(|cell| matches!(cell.tag_name(), Some("td" | "th")))
            {
                cells.push(text(&cell).trim().to_owned());
                let span = cell
                    .attr("colspan")
                    .and_then(|span| span.parse().ok())
                    .unwrap_or(1_usize);
                cells.resize(cells.len() + span.clamp(1, 16) - 1, String::new());
            }
            rows.push(cells);
        }
    }
    rows.retain(|cells| cells.iter().any(|cell| !cell.is_empty()));
    if is_layout {
        blocks.extend(rows.into_iter().flatten().filter(|cell| !cell.is_empty()));
    } else if let Some(columns) = rows.iter().map(Vec::len).max() {
        rows[0].resize(columns, String::new());
        rows.insert(1, vec!["---".into(); columns]);
        blocks.push(
            rows.iter()
                .map(|cells| line(cells))
                .collect::<Vec<_>>()
                .join("\n"),
        );
    }
    Some(format!("\n\n{}\n\n", blocks.join("\n\n")).into())
}

/// Whether there is something here that a Markdown table's cell cannot hold.
fn holds_blocks(node: &Node) -> bool {
    matches!(node.tag_name(), Some("table" | "pre" | "h1" | "h2" | "h3"))
        || node.children().iter().any(|child| holds_blocks(&child))
}

fn line(cells: &[String]) -> String {
    let flatten = |cell: &String| {
        cell.split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .replace('|', "\\|")
    };
    format!(
        "| {} |",
        cells.iter().map(flatten).collect::<Vec<_>>().join(" | ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn markdown(html: &str) -> String {
        convert(html, &"https://site.example/docs/page".parse().unwrap()).unwrap()
    }

    #[test]
    fn only_what_a_reader_sees_is_kept() {
        let html = "<title> A\n page </title><style>p{}</style><script>run()</script><svg><title>icon</title></svg>\
            <p hidden>no</p><template>no</template><noscript><b>yes</b></noscript><!-- no --><ul><li>one</ul>";
        assert_eq!(markdown(html), "Title: A page\n\n**yes**\n\n- one");
    }

    #[test]
    fn a_title_that_the_page_opens_with_is_not_repeated() {
        assert_eq!(markdown("<title>Frogs</title><h1>Frogs</h1>"), "# Frogs");
    }

    #[test]
    fn links_become_absolute_and_code_is_no_link() {
        let html = "<a href='../a b'>a</a> <img src=i.png alt=i> <a href='javascript:x()'>b</a><img src='data:,x'>";
        assert_eq!(
            markdown(html),
            "[a](https://site.example/a%20b) ![i](https://site.example/docs/i.png) b"
        );
        assert_eq!(
            markdown("<base href=/v2/><a href=c>c</a>"),
            "[c](https://site.example/v2/c)"
        );
    }

    #[test]
    fn a_table_keeps_its_row_headings_and_its_columns() {
        let html = "<table><caption>Legs</caption><tr><td><th>n<th>note<tr><th>frog<td>4<td>a|b<br>c\
            <tr><td colspan=2>none<td>x</table>";
        assert_eq!(
            markdown(html),
            "Legs\n\n|  | n | note |\n| --- | --- | --- |\n| frog | 4 | a\\|b c |\n| none |  | x |"
        );
    }

    #[test]
    fn a_table_that_lays_out_the_page_is_written_as_its_blocks() {
        assert_eq!(
            markdown("<table><tr><td>menu<td><h1>Top</h1><p>text</table>"),
            "menu\n\n# Top\n\ntext"
        );
    }
}
