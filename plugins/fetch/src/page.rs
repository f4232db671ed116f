//! Parses HTML within bounds, and leaves only what a reader wants.

use std::{alloc::System, cell::Cell};

use cap::Cap;
use encoding_rs::{Encoding, WINDOWS_1252};
use html5ever::{
    ParseOpts, Parser, TokenizerResult, parse_document,
    tendril::TendrilSink as _,
    tree_builder::{Tracer, TreeBuilderOpts},
};
use markup5ever_rcdom::{Handle, NodeData, RcDom};
use vivarium_sdk::http::Url;

/// The converter recurses, and the parser's work for each tag grows with the depth.
const MAX_DEPTH: usize = 400;
/// Size does not bound this: the parser copies unclosed formatting elements into each later paragraph.
const MAX_TREE_BYTES: usize = 96 << 20;
/// What absolute links and indentation may add to the text.
const MAX_GROWTH_BYTES: usize = 16 << 20;
/// The bounds are checked after each piece of this size.
const PIECE: usize = 1024;

const DROPPED: [&str; 13] = [
    "audio", "canvas", "datalist", "embed", "iframe", "noembed", "noframes", "object", "script",
    "style", "svg", "template", "video",
];

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

fn parser() -> Parser<RcDom> {
    // No script runs, so what is in <noscript> is part of the page.
    let tree_builder = TreeBuilderOpts {
        scripting_enabled: false,
        ..Default::default()
    };
    parse_document(
        RcDom::default(),
        ParseOpts {
            tree_builder,
            ..Default::default()
        },
    )
}

/// What a `<meta>` near the start declares.
pub fn declared_charset(html: &[u8]) -> Option<&'static Encoding> {
    let parser = parser();
    parser.input_buffer.push_back(
        WINDOWS_1252
            .decode(&html[..html.len().min(4096)])
            .0
            .as_ref()
            .into(),
    );
    loop {
        match parser.tokenizer.feed(&parser.input_buffer) {
            // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
            TokenizerResult::EncodingIndicator(name) => {
                return Encoding::for_label(name.as_bytes()).map(Encoding::output_encoding);
            }
            TokenizerResult::Script(_) => {}
            TokenizerResult::Done => return None,
        }
    }
}

pub struct Page {
    pub title: String,
    pub document: Handle,
}

impl Page {
    /// The error ends the sentence "… because".
    pub fn parse(html: &str, url: &Url) -> Result<Self, String> {
        let document = build_tree(html)?;
        let mut title = None;
        let mut base = None;
        let mut growth = 0;
        let mut pending = vec![(document.clone(), 0, 0)];
        while let Some((node, depth, indent)) = pending.pop() {
            match name(&node) {
                "title" if title.is_none() => title = Some(take_text(&node)),
                "base" if base.is_none() => {
                    base = attribute(&node, "href").and_then(|href| url.join(&href).ok())
                }
                "a" => growth += make_absolute(&node, "href", base.as_ref().unwrap_or(url)),
                "img" => growth += make_absolute(&node, "src", base.as_ref().unwrap_or(url)),
                _ => {}
            }
            growth += match &node.data {
                NodeData::Text { contents } => contents
                    .borrow()
                    .matches('\n')
                    .count()
                    .saturating_mul(indent),
                _ => indent,
            }
            .min(MAX_GROWTH_BYTES + 1);
            if depth > MAX_DEPTH {
                return Err(too_deep());
            }
            if growth > MAX_GROWTH_BYTES {
                return Err(too_complex());
            }
            let indent = indent
                + if matches!(name(&node), "li" | "blockquote") {
                    2
                } else {
                    0
                };
            let mut children = node.children.borrow_mut();
            children.retain(is_shown);
            pending.extend(
                children
                    .iter()
                    .rev()
                    .map(|child| (child.clone(), depth + 1, indent)),
            );
        }
        Ok(Self {
            title: title.unwrap_or_default(),
            document,
        })
    }
}

fn too_deep() -> String {
    format!("its elements nest more than {MAX_DEPTH} deep")
}

fn too_complex() -> String {
    "it is too complex".into()
}

fn build_tree(mut html: &str) -> Result<Handle, String> {
    let heap_before = HEAP.allocated();
    let mut parser = parser();
    while !html.is_empty() {
        let (piece, rest) = html.split_at(html.floor_char_boundary(PIECE));
        html = rest;
        parser.process(piece.into());
        let builder = &parser.tokenizer.sink;
        builder.sink.errors.borrow_mut().clear();
        let held = Count::default();
        builder.trace_handles(&held);
        // An open formatting element is held twice.
        if held.0.get() > 2 * MAX_DEPTH {
            return Err(too_deep());
        }
        if HEAP.allocated().saturating_sub(heap_before) > MAX_TREE_BYTES {
            return Err(too_complex());
        }
    }
    Ok(parser.finish().document)
}

#[derive(Default)]
struct Count(Cell<usize>);

impl Tracer for Count {
    type Handle = Handle;

    fn trace_handle(&self, _: &Handle) {
        self.0.update(|count| count + 1);
    }
}

fn name(node: &Handle) -> &str {
    match &node.data {
        NodeData::Element { name, .. } => &name.local,
        _ => "",
    }
}

fn attribute(node: &Handle, name: &str) -> Option<String> {
    let NodeData::Element { attrs, .. } = &node.data else {
        return None;
    };
    attrs
        .borrow()
        .iter()
        .find(|attribute| &*attribute.name.local == name)
        .map(|found| found.value.to_string())
}

fn is_shown(node: &Handle) -> bool {
    let is_hidden =
        attribute(node, "hidden").is_some_and(|how| !how.eq_ignore_ascii_case("until-found"));
    !is_hidden && !DROPPED.contains(&name(node))
}

/// Empties an element, and gives its own text as one line.
fn take_text(node: &Handle) -> String {
    let mut text = String::new();
    for child in node.children.take() {
        if let NodeData::Text { contents } = &child.data {
            text.push_str(&contents.borrow());
        }
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Removes the attribute if it holds code or data instead of an address. Gives the address's length.
fn make_absolute(node: &Handle, name: &str, base: &Url) -> usize {
    let NodeData::Element { attrs, .. } = &node.data else {
        return 0;
    };
    let mut attributes = attrs.borrow_mut();
    let Some(index) = attributes
        .iter()
        .position(|attribute| &*attribute.name.local == name)
    else {
        return 0;
    };
    match base.join(&attributes[index].value) {
        Ok(url) if !matches!(url.scheme(), "javascript" | "vbscript" | "data" | "blob") => {
            attributes[index].value = url.as_str().into();
            url.as_str().len()
        }
        _ => {
            attributes.remove(index);
            0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_declares_its_charset_in_either_kind_of_meta() {
        for (html, expected) in [
            (
                "<script>x</script><META Charset='Shift_JIS'>",
                Some("Shift_JIS"),
            ),
            (
                "<meta http-equiv=Content-Type content='text/html; charset=latin1'>",
                Some("windows-1252"),
            ),
            ("<meta charset=utf-16>", Some("UTF-8")),
            ("<!-- <meta charset=koi8-r> --><p>charset=koi8-r", None),
        ] {
            assert_eq!(
                declared_charset(html.as_bytes()).map(Encoding::name),
                expected,
                "{html}"
            );
        }
    }
}
