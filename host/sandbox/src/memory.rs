//! The limit on an instance's memory.

use std::sync::Arc;

use vivarium_policy::{Limit, LimitReached};
use vivarium_quota::Held;
use wasmtime::{ResourceLimiter, ensure};

use crate::{
    DeploymentContext,
    engine::{CORE_INSTANCES, MEMORIES, TABLE_ELEMENTS, TABLES},
};

/// Holds all of an instance's memories and tables to one sum, and charges that to its tenant.
pub(crate) struct Memory {
    context: Arc<DeploymentContext>,
    limit: usize,
    used: usize,
    held: Held,
    /// The limit that last refused the guest. It then usually aborts, and the error should say why.
    pub refusal: Option<LimitReached>,
}

impl Memory {
    pub fn new(context: &Arc<DeploymentContext>) -> Self {
        Self {
            context: context.clone(),
            limit: context.limits.size(Limit::Memory),
            used: 0,
            held: context.account.hold(),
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
        let taken = if bytes <= self.limit - self.used {
            self.held.grow(bytes)
        } else {
            Err(self.context.limits.reached(Limit::Memory))
        };
        match taken {
            Ok(()) => self.used += bytes,
            Err(reached) => self.refusal = Some(reached),
        }
        taken.is_ok()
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
