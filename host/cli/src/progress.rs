//! The progress of builds and transfers, on standard error.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use vivarium_package::{Fetcher, Progress};
use vivarium_protocol::Printable;
use vivarium_server::source::PluginLoader;

use crate::show;

/// Loads plugins, and shows each download.
pub const LOADER: PluginLoader = PluginLoader {
    fetcher: |reference| fetcher("Pulling", reference),
};

/// The operator's fetcher, which announces a transfer and on a terminal shows a bar for it.
pub fn fetcher(verb: &'static str, what: String) -> Fetcher {
    let bar = OnceLock::new();
    let progress = move |done, total| {
        let bar = bar.get_or_init(|| {
            show::note(format_args!("{verb} {what} ({})", HumanBytes(total)));
            let style = ProgressStyle::with_template("{bar:40} {bytes} {bytes_per_sec}")
                .expect("the template is valid");
            ProgressBar::new(total)
                .with_style(style)
                .with_finish(ProgressFinish::AndClear)
        });
        if done < total {
            bar.set_position(done);
        } else {
            bar.finish_and_clear();
        }
    };
    Fetcher {
        progress: Some(Arc::new(progress)),
        ..Fetcher::for_operator(vivarium_package::cache_dir().ok())
    }
}

/// Shows a line for each step of a build, and on a terminal a spinner with its time.
pub struct Spinner(ProgressBar);

impl Spinner {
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
