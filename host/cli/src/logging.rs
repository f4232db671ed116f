//! The process's own log, on standard error.

use std::{
    fmt::{self, Write as _},
    io::{self, IsTerminal as _},
};

use tracing::field::Field;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    EnvFilter,
    field::RecordFields,
    fmt::{FormatFields, format::Writer},
};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    /// One object a line
    Json,
}

#[derive(Clone, Copy)]
pub struct Log {
    /// The filter, unless VIVARIUM_LOG gives one.
    pub level: &'static str,
    pub format: Format,
    /// Whether a line of text names a deployment's tenant as well.
    pub names_tenants: bool,
    /// Whether a line of text starts with the time, which only a lasting process has use for.
    pub timed: bool,
}

impl Log {
    pub const USUAL: Self = Self {
        level: "warn,vivarium=info",
        format: Format::Text,
        names_tenants: false,
        timed: false,
    };

    /// Logs from a thread of its own, dropping lines if nobody reads them.
    pub fn start(self) -> WorkerGuard {
        let (writer, guard) = NonBlockingBuilder::default()
            .buffered_lines_limit(4096)
            .finish(io::stderr());
        let filter =
            EnvFilter::try_from_env("VIVARIUM_LOG").unwrap_or_else(|_| EnvFilter::new(self.level));
        let log = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_target(false)
            .with_writer(writer);
        match self.format {
            Format::Text => {
                let log = log.with_ansi(io::stderr().is_terminal()).fmt_fields(self);
                if self.timed {
                    log.init()
                } else {
                    log.without_time().init()
                }
            }
            Format::Json => log.json().flatten_event(true).init(),
        }
        guard
    }
}

/// `TENANT/DEPLOYMENT (CALLER): MESSAGE`, with the parts that a line has.
impl<'writer> FormatFields<'writer> for Log {
    fn format_fields<R: RecordFields>(
        &self,
        mut writer: Writer<'writer>,
        fields: R,
    ) -> fmt::Result {
        let mut source = String::new();
        let mut text = String::new();
        fields.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "tenant" if self.names_tenants => write!(source, "{value:?}/"),
                "tenant" => Ok(()),
                "deployment" => write!(source, "{value:?}"),
                "caller" => write!(source, " ({value:?})"),
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let colon = if source.is_empty() { "" } else { ": " };
        write!(writer, "{source}{colon}{text}")
    }
}
