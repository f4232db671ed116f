//! The flags for the log and the audit log, which `run` and `serve` share.

use crate::logging::{Format, Log};

#[derive(Clone, Copy, clap::Args)]
pub struct LogFlags {
    /// How to write the log on standard error
    #[arg(
        long,
        value_name = "FORMAT",
        env = "VIVARIUM_LOG_FORMAT",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    log_format: Format,
    /// How long the audit log keeps an entry; 0 is for ever
    #[arg(
        long,
        value_name = "DAYS",
        env = "VIVARIUM_AUDIT_DAYS",
        default_value_t = 90
    )]
    pub audit_days: u32,
}

impl LogFlags {
    pub fn log(self) -> Log {
        Log {
            format: self.log_format,
            timed: true,
            ..Log::USUAL
        }
    }
}
