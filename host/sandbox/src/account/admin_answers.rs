//! The answers of a tenant's admin API and console that have not been read yet.
//!
//! They have a room of their own, so that a tenant whose `memory` is full can still be
//! administered.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::Account;

/// With this much unread, further requests are refused. An admin's room is larger, so that nobody
/// else can fill it.
const MEMBER_ROOM: u64 = 16 << 20;
const ADMIN_ROOM: u64 = 64 << 20;

/// One answer's part of the room, until it is dropped.
pub struct AdminAnswer {
    account: Arc<Account>,
    bytes: u64,
}

impl Drop for AdminAnswer {
    fn drop(&mut self) {
        self.account.admin_answers.fetch_sub(self.bytes, Relaxed);
    }
}

impl Account {
    pub fn has_room_for_admin_answer(&self, is_admin: bool) -> bool {
        self.admin_answers.load(Relaxed) < if is_admin { ADMIN_ROOM } else { MEMBER_ROOM }
    }

    pub fn count_admin_answer(self: &Arc<Self>, bytes: usize) -> AdminAnswer {
        self.admin_answers.fetch_add(bytes as u64, Relaxed);
        AdminAnswer {
            account: self.clone(),
            bytes: bytes as u64,
        }
    }
}
