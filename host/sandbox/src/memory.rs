use std::sync::Arc;

use vivarium_policy::{Limit, LimitReached};
use wasmtime::{ResourceLimiter, ensure};

use crate::{
    Enclosure,
    engine::{CORE_INSTANCES, MEMORIES, TABLE_ELEMENTS, TABLES},
};

/// Holds all of an instance's memories and tables to one sum, and charges that to its tenant.
pub(crate) struct Memory {
    enclosure: Arc<Enclosure>,
    limit: usize,
    used: usize,
    /// A guest that is refused usually aborts, and the error should say why.
    pub refusal: Option<LimitReached>,
}

impl Memory {
    pub fn new(enclosure: &Arc<Enclosure>) -> Self {
        Self {
            enclosure: enclosure.clone(),
            limit: enclosure.limits.size(Limit::Memory),
            used: 0,
            refusal: None,
        }
    }

    /// Memories never shrink, so an instance that has grown this far is not worth keeping.
    pub fn is_bloated(&self) -> bool {
        self.used > self.limit / 2
    }

    /// Growth that then fails is not refunded: Wasmtime also reports failures that it never asked
    /// about.
    fn grow(&mut self, bytes: usize) -> bool {
        let taken = match bytes <= self.limit - self.used {
            true => self.enclosure.account.take_memory(bytes as u64),
            false => Err(self.enclosure.limits.reached(Limit::Memory)),
        };
        self.used += if taken.is_ok() { bytes } else { 0 };
        self.refusal = taken.err().or(self.refusal);
        taken.is_ok()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.enclosure.account.free_memory(self.used as u64);
    }
}

impl ResourceLimiter for Memory {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(self.grow(desired.saturating_sub(current)))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        ensure!(
            desired <= TABLE_ELEMENTS,
            "a table may have at most {TABLE_ELEMENTS} elements"
        );
        Ok(self.grow(
            desired
                .saturating_sub(current)
                .saturating_mul(size_of::<usize>()),
        ))
    }

    fn instances(&self) -> usize {
        CORE_INSTANCES as usize
    }

    fn memories(&self) -> usize {
        MEMORIES as usize
    }

    fn tables(&self) -> usize {
        TABLES as usize
    }
}
