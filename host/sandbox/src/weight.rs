//! How much of the host's memory the results of a guest take.

use vivarium_quota::{NODE_BYTES, Weigh};

use crate::{
    HttpResponse, Question,
    exports::{Injection, ToolResult},
};

impl Weigh for Box<ToolResult> {
    fn weight(&self) -> usize {
        // With no content of its own, a structured result is sent a second time as text.
        let copies = if self.content.is_empty() { 2 } else { 1 };
        self.content.weight() + copies * self.structured.weight() + self.extra.weight()
    }
}

impl Weigh for Injection {
    fn weight(&self) -> usize {
        self.object.weight()
    }
}

impl Weigh for HttpResponse {
    fn weight(&self) -> usize {
        let headers = self.headers.iter();
        let headers = headers.map(|(name, value)| NODE_BYTES + name.len() + value.len());
        self.body.len() + headers.sum::<usize>()
    }
}

impl Weigh for Question {
    fn weight(&self) -> usize {
        self.params.weight()
    }
}
