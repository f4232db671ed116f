//! The flags for the log and the audit log, which `run` and `serve` share.

use vivarium_runtime::{Deployment, Runtime};
use vivarium_store::AuditFilter;

use crate::logging::{Format, Log};

#[derive(Clone, Copy, clap::Args)]
pub struct Observing {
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
    audit_days: u32,
}

impl Observing {
    pub fn log(self) -> Log {
        Log {
            format: self.log_format,
            timed: true,
            ..Log::USUAL
        }
    }

    /// A host with one deployment leaves the others' entries alone: their hosts may keep them for
    /// longer.
    pub fn prune_audit(self, runtime: &Runtime, only: Option<&Deployment>) {
        let (tenant, deployment) = only
            .map(|only| (only.tenant.to_string(), only.name.to_string()))
            .unzip();
        runtime.auditor().keep_for(
            self.audit_days,
            AuditFilter {
                tenant,
                deployment,
                ..AuditFilter::default()
            },
        );
    }
}
