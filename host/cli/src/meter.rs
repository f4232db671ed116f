//! A build's progress on standard error: a line for each step, and on a terminal a spinner with its
//! time.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use vivarium_package::Progress;
use vivarium_protocol::Printable;

use crate::show;

pub struct Meter(ProgressBar);

impl Meter {
    pub fn start() -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {elapsed}").expect("the template is valid");
        let spinner = ProgressBar::new_spinner()
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        spinner.enable_steady_tick(Duration::from_millis(120));
        Self(spinner)
    }

    pub fn show(&self, progress: Progress) {
        self.0.suspend(|| match progress {
            Progress::Step(step) => show::note(format_args!("{step}")),
            Progress::Line(line) => show::note(format_args!("  {}", Printable::block(line))),
        });
    }
}
