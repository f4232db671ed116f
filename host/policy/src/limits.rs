//! What one deployment may use, and the table that limits and quotas share.

use std::{fmt, time::Duration};

use crate::Quota;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
pub(crate) const GIB: u64 = 1 << 30;
const SECOND: u64 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Count,
    Bytes,
    Millis,
}

impl Unit {
    /// Each suffix with its scale, largest first.
    fn suffixes(self) -> &'static [(&'static str, u64)] {
        match self {
            Self::Count => &[("", 1)],
            Self::Bytes => &[("GiB", GIB), ("MiB", MIB), ("KiB", KIB), ("", 1)],
            Self::Millis => &[
                ("h", 3600 * SECOND),
                ("m", 60 * SECOND),
                ("s", SECOND),
                ("ms", 1),
            ],
        }
    }

    pub fn write(self, value: u64) -> String {
        let mut fitting = self
            .suffixes()
            .iter()
            .filter(|(_, scale)| value.is_multiple_of(*scale));
        fitting
            .next()
            .map(|(suffix, scale)| format!("{}{suffix}", value / scale))
            .unwrap_or_default()
    }

    fn read(self, text: &str) -> Option<u64> {
        let (digits, suffix) = text.split_at(
            text.find(|c: char| !c.is_ascii_digit())
                .unwrap_or(text.len()),
        );
        let (_, scale) = self
            .suffixes()
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(suffix.trim()))?;
        digits.parse::<u64>().ok()?.checked_mul(*scale)
    }
}

/// Defines an enum, and the `TABLE` that has a [`Row`] for each of its cases.
macro_rules! table {
    (#[doc = $about:literal] $kind:ident; $($variant:ident $name:literal $unit:ident $default:expr, $most:expr, $meaning:literal;)*) => {
        #[doc = $about]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $kind { $(#[doc = $meaning] $variant,)* }

        impl $kind {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub(crate) fn row(self) -> &'static Row {
                &TABLE[self as usize]
            }

            pub fn name(self) -> &'static str {
                self.row().name
            }

            pub fn meaning(self) -> &'static str {
                self.row().meaning
            }
        }

        const TABLE: &[Row] = &[$(Row { name: $name, unit: Unit::$unit, default: $default, most: $most, meaning: $meaning },)*];
    };
}
pub(crate) use table;

pub(crate) struct Row {
    pub name: &'static str,
    pub unit: Unit,
    pub default: u64,
    pub most: u64,
    pub meaning: &'static str,
}

const DAY: u64 = 86_400 * SECOND;
pub(crate) const MANY: u64 = 1_000_000_000;
pub(crate) const VAST: u64 = GIB << 20;

table! {
    /// Something that a guest or an agent can use up.
    Limit;
    CpuTime "cpu-time" Millis 10 * SECOND, DAY, "CPU time of one call";
    WallTime "wall-time" Millis 60 * SECOND, DAY, "time that one call runs, waits included";
    Memory "memory" Bytes 256 * MIB, 4 * GIB, "memories and tables of one instance";
    Instances "instances" Count 64, 1024, "calls running at once";
    QueuedCalls "queued-calls" Count 1024, 1_000_000, "calls waiting for an instance";
    CallRate "call-rate" Count 1_000_000, MANY, "requests a second for a tool, a prompt, a resource or a completion";
    Handles "handles" Count 512, 1_000_000, "handles that one instance holds";
    OpenFiles "open-files" Count 256, 1_000_000, "files and folder listings open at once";
    ResultSize "result-size" Bytes 8 * MIB, GIB, "one result or event, or anything else handed to the host at once";
    LogRate "log-rate" Count 100, MANY, "log lines a second";
    EventRate "event-rate" Count 600, MANY, "events a minute";
    StoreBytes "store-bytes" Bytes 256 * MIB, VAST, "keys and values in the store";
    OutboxEvents "outbox-events" Count 10_000, MANY, "events that a subscriber has yet to acknowledge";
    OutboxBytes "outbox-bytes" Bytes 64 * MIB, VAST, "size of those events";
    BlobBytes "blob-bytes" Bytes 4 * GIB, VAST, "blobs that have not expired";
    Timers "timers" Count 10_000, MANY, "timers, requests and socket messages that wait";
    FolderBytes "folder-bytes" Bytes GIB, VAST, "what plugins have added to the folders";
    HomeBytes "home-bytes" Bytes 256 * MIB, VAST, "what a server keeps in its home, or in its temporary folder";
    OutboundRate "outbound-rate" Count 600, MANY, "outbound requests a minute";
    OpenRequests "open-requests" Count 32, 10_000, "outbound requests and sockets open at once";
    MessageSize "message-size" Bytes 16 * MIB, GIB, "one message from an agent, webhook or socket";
    JsonDepth "json-depth" Count 64, 120, "nesting in a message from an agent";
    HandshakeTime "handshake-time" Millis 10 * SECOND, DAY, "time for a connection to send its request or `initialize`";
    Sessions "sessions" Count 1024, 1_000_000, "open sessions";
    Callers "callers" Count 10_000, 1_000_000, "isolated callers in use at once, on each host";
    PingInterval "ping-interval" Millis 50 * SECOND, DAY, "time between pings on a WebSocket; four with no traffic close it";
    CompileTime "compile-time" Millis 120 * SECOND, DAY, "time to compile the plugin";
    CompileMemory "compile-memory" Bytes 4 * GIB, VAST, "memory to compile the plugin";
}

/// A value for every [`Limit`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits([u64; TABLE.len()]);

#[derive(Debug, thiserror::Error)]
pub enum InvalidLimit {
    #[error("there is no {kind} {name:?}. The {kind}s are {known}")]
    Unknown {
        kind: &'static str,
        name: String,
        known: String,
    },
    #[error("{name} takes a whole number above 0, such as {example}, up to {most}")]
    Value {
        name: &'static str,
        example: String,
        most: String,
    },
}

impl Default for Limits {
    fn default() -> Self {
        Self(std::array::from_fn(|index| TABLE[index].default))
    }
}

impl Limits {
    pub fn get(&self, limit: Limit) -> u64 {
        self.0[limit as usize]
    }

    pub fn size(&self, limit: Limit) -> usize {
        usize::try_from(self.get(limit)).unwrap_or(usize::MAX)
    }

    pub fn time(&self, limit: Limit) -> Duration {
        Duration::from_millis(self.get(limit))
    }

    /// The value as an operator would write it.
    pub fn show(&self, limit: Limit) -> String {
        limit.row().unit.write(self.get(limit))
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), InvalidLimit> {
        assign("limit", TABLE, &mut self.0, name, value)
    }

    pub fn reached(&self, limit: Limit) -> LimitReached {
        LimitReached {
            bound: Bound::Limit(limit),
            value: self.get(limit),
        }
    }
}

pub(crate) fn assign(
    kind: &'static str,
    table: &[Row],
    values: &mut [u64],
    name: &str,
    value: &str,
) -> Result<(), InvalidLimit> {
    let known = || {
        table
            .iter()
            .map(|row| row.name)
            .collect::<Vec<_>>()
            .join(", ")
    };
    let index = table
        .iter()
        .position(|row| row.name.eq_ignore_ascii_case(name));
    let index = index.ok_or_else(|| InvalidLimit::Unknown {
        kind,
        name: name.into(),
        known: known(),
    })?;
    let Row {
        name,
        unit,
        default,
        most,
        ..
    } = table[index];
    let value = unit
        .read(value.trim())
        .filter(|value| (1..=most).contains(value));
    values[index] = value.ok_or_else(|| InvalidLimit::Value {
        name,
        example: unit.write(default),
        most: unit.write(most),
    })?;
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Limit(Limit),
    Quota(Quota),
    /// A tenant's part of the host's instances.
    Share,
}

/// A refusal that names its limit or quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LimitReached {
    pub bound: Bound,
    pub(crate) value: u64,
}

impl LimitReached {
    pub fn share(held: u64) -> Self {
        Self {
            bound: Bound::Share,
            value: held,
        }
    }
}

impl fmt::Display for LimitReached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, row, how) = match self.bound {
            Bound::Limit(limit) => ("the limit", limit.row(), "To raise it: --limit"),
            Bound::Quota(quota) => (
                "the tenant's quota",
                quota.row(),
                "The operator can raise it: --quota",
            ),
            Bound::Share => {
                let remedy = "The operator can raise it: serve --instances COUNT";
                return write!(
                    f,
                    "Reached the tenant's share of the host's instances, {} now. {remedy}",
                    self.value
                );
            }
        };
        let Row {
            name,
            unit,
            meaning,
            ..
        } = row;
        write!(
            f,
            "Reached {what} {name}={} ({meaning}). {how} {name}=VALUE",
            unit.write(self.value)
        )
    }
}

impl std::error::Error for LimitReached {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_reads_back_as_it_is_shown() {
        let mut limits = Limits::default();
        for limit in Limit::ALL {
            limits
                .set(limit.name(), &Limits::default().show(*limit))
                .unwrap();
        }
        assert_eq!(limits, Limits::default());
    }

    #[test]
    fn values_take_units_in_any_case_and_refuse_nonsense() {
        let mut limits = Limits::default();
        limits.set("Memory", "64 mib").unwrap();
        limits.set("cpu-time", "1500ms").unwrap();
        assert_eq!(
            (
                limits.get(Limit::Memory),
                limits.time(Limit::CpuTime).as_millis()
            ),
            (64 << 20, 1500)
        );
        for (name, value) in [
            ("cpu-time", "5"),
            ("memory", "0"),
            ("memory", "5GiB"),
            ("handles", "1KiB"),
            ("cpu", "1s"),
        ] {
            assert!(limits.set(name, value).is_err(), "{name}={value}");
        }
    }
}
