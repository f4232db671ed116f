//! `vivarium:zones`: local time for `Date` and SQLite, which both ask the C library.

use std::{
    cell::{Cell, RefCell},
    ffi::c_int,
};

use jiff::{
    Timestamp,
    tz::{AmbiguousOffset, Offset, TimeZone},
};

thread_local! {
    static ZONE: RefCell<TimeZone> = const { RefCell::new(TimeZone::UTC) };
    /// How many questions are about instants, before the rest are about readings of a local clock.
    static INSTANTS: Cell<Option<u32>> = const { Cell::new(None) };
}

/// The start of wasi-libc's `struct tm`.
#[repr(C)]
struct Fields {
    calendar: [c_int; 9],
    offset: c_int,
}

unsafe extern "C" {
    fn gmtime_r(seconds: &i64, fields: *mut Fields) -> *mut Fields;
}

fn offset_at(zone: &TimeZone, seconds: i64) -> Offset {
    let seconds = seconds.clamp(Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
    let instant = Timestamp::from_second(seconds).unwrap_or_default();
    let instants = INSTANTS.get();
    INSTANTS.set(instants.map(|count| count.saturating_sub(1)));
    if instants != Some(0) {
        return zone.to_offset(instant);
    }
    let reading = Offset::UTC.to_datetime(instant);
    match zone.to_ambiguous_timestamp(reading).offset() {
        AmbiguousOffset::Unambiguous { offset } => offset,
        AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => before,
    }
}

/// # Safety
///
/// `fields` must have room for a `struct tm`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_localtime_r(seconds: &i64, fields: *mut Fields) -> *mut Fields {
    let offset = ZONE.with_borrow(|zone| offset_at(zone, *seconds)).seconds();
    // SAFETY: the caller promises the room.
    unsafe {
        let filled = gmtime_r(&seconds.saturating_add(offset.into()), fields);
        (*fields).offset = offset;
        filled
    }
}

#[rquickjs::module]
pub mod native {
    use jiff::tz::TimeZone;

    /// Takes a zone's name or a POSIX rule. Gives false, and uses UTC, for anything else.
    #[rquickjs::function]
    pub fn set_zone(name: String) -> bool {
        let zone = TimeZone::get(&name).or_else(|_| TimeZone::posix(&name));
        let is_known = zone.is_ok();
        super::ZONE.set(zone.unwrap_or(TimeZone::UTC));
        is_known
    }

    /// QuickJS asks for the offset of a local clock's reading as if that were an instant, which
    /// goes wrong near a change of offset. This says how many of its next questions really are
    /// about instants. With no number, all are.
    #[rquickjs::function]
    pub fn expect_instants(count: Option<u32>) {
        super::INSTANTS.set(count);
    }
}
