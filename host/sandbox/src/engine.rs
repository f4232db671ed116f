//! Wasmtime's configuration, and the programs that it has loaded.

use std::{path::PathBuf, sync::Arc};

use vivarium_policy::{Limits, Surface};
use vivarium_protocol::Digest;
use vivarium_quota::{Account, HostCapacity};
use wasmtime::{
    Config, Enabled, Engine, InstanceAllocationStrategy, PoolingAllocationConfig,
    WasmBacktraceDetails,
    component::{Component, HasSelf, InstancePre, Linker},
};

use crate::{
    Code, CompileError, bindings,
    compile::{Attachment, Cache},
    cpu::Ticker,
    exports::Indices,
    guest::Guest,
};

// The most that one component may have. Every pool is these times the number of slots, so no
// component can use up what another was counting on.
pub(crate) const MEMORIES: u32 = 4;
pub(crate) const TABLES: u32 = 8;
pub(crate) const CORE_INSTANCES: u32 = 128;
pub(crate) const TABLE_ELEMENTS: usize = 200_000;
const MIB: usize = 1 << 20;
/// An interpreter takes several hundred bytes of this for each call in its script.
const STACK_BYTES: usize = 4 * MIB;
/// The host's imports run on the guest's stack, and have this much more.
const HOST_STACK_BYTES: usize = 3 * MIB / 2;

/// How guest memory is laid out, which decides the code that is compiled for it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    /// Each memory has 4 GiB of address space, and needs no bounds checks.
    Guarded,
    /// Each memory takes only the address space that it uses.
    Compact,
}

/// What a crash's stack trace is made from.
#[derive(Clone, Copy, PartialEq)]
pub enum Traces {
    /// Frames have only the names of their functions.
    Names,
    /// Frames also have files and lines, from DWARF. The host parses that with no limit, so it is
    /// for an author's own plugin.
    Lines,
}

impl Layout {
    pub fn config(self, traces: Traces) -> Config {
        let mut config = Config::new();
        config
            .epoch_interruption(true)
            .wasm_memory64(false)
            .native_unwind_info(false);
        // Zeroing gives a deep stack's pages back when its instance is dropped.
        config
            .max_wasm_stack(STACK_BYTES)
            .async_stack_size(STACK_BYTES + HOST_STACK_BYTES)
            .async_stack_zeroing(true);
        config.wasm_backtrace_details(match traces {
            Traces::Names => WasmBacktraceDetails::Disable,
            Traces::Lines => WasmBacktraceDetails::Enable,
        });
        if self == Self::Compact {
            config
                .memory_reservation(0)
                .memory_guard_size(64 * 1024)
                .memory_reservation_for_growth(8 * MIB as u64);
        }
        config
    }
}

fn pool(slots: u32) -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(slots).total_stacks(slots);
    pool.max_memories_per_component(MEMORIES)
        .max_memories_per_module(MEMORIES)
        .total_memories(slots * MEMORIES);
    pool.max_tables_per_component(TABLES)
        .max_tables_per_module(TABLES)
        .total_tables(slots * TABLES);
    pool.max_core_instances_per_component(CORE_INSTANCES)
        .total_core_instances(slots * CORE_INSTANCES);
    pool.table_elements(TABLE_ELEMENTS)
        .max_core_instance_size(4 * MIB)
        .max_component_instance_size(16 * MIB);
    pool.pagemap_scan(Enabled::Auto)
        .linear_memory_keep_resident(MIB / 4)
        .table_keep_resident(MIB / 16)
        .async_stack_keep_resident(MIB / 32);
    pool.max_unused_warm_slots(slots.min(64));
    pool
}

/// The engine that all of a host's deployments share.
pub struct Sandbox {
    linker: Linker<Guest>,
    cache: Cache,
    pub capacity: Arc<HostCapacity>,
    ticker: Arc<Ticker>,
}

/// A compiled plugin, ready to instantiate.
pub struct Program {
    pub(crate) pre: InstancePre<Guest>,
    pub(crate) indices: Indices,
    pub(crate) surface: Arc<Surface>,
    pub(crate) digest: Digest,
    pub(crate) attachment: Arc<Attachment>,
    pub(crate) ticker: Arc<Ticker>,
}

impl Sandbox {
    /// Makes room for `slots` instances at once, and keeps compiled code in `cache`.
    pub fn new(slots: u32, cache: PathBuf, traces: Traces) -> Result<Self, CompileError> {
        let pooling = InstanceAllocationStrategy::Pooling(pool(slots));
        let pooled = Engine::new(Layout::Guarded.config(traces).allocation_strategy(pooling));
        let (engine, layout) = match pooled {
            Ok(engine) => (engine, Layout::Guarded),
            Err(error) => {
                tracing::warn!(
                    "Address space is short, so guests run without the pooling allocator, more slowly ({error})"
                );
                (
                    Engine::new(&Layout::Compact.config(traces))?,
                    Layout::Compact,
                )
            }
        };
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        crate::imports::filesystem::shadow(&mut linker)?;
        crate::imports::http::link(&mut linker)?;
        crate::imports::attachment::link(&mut linker)?;
        crate::imports::network::link(&mut linker)?;
        crate::imports::config::link(&mut linker)?;
        bindings::Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
        let ticker = Arc::new(Ticker::start(engine.clone()).map_err(wasmtime::Error::new)?);
        Ok(Self {
            linker,
            cache: Cache::new(cache, engine, layout, traces),
            capacity: HostCapacity::new(slots),
            ticker,
        })
    }

    /// From now on, compiles into `dir/TENANT`, so that deleting that folder deletes a tenant's
    /// code.
    pub fn compile_apart(&self, dir: PathBuf) {
        self.cache.of_tenants.get_or_init(|| dir);
    }

    /// Keeps a tenant's compiled code, and a plugin's attachment, in the cache for as long as the
    /// result is held.
    pub fn keep_compiled(&self, tenant: &str, code: Digest, plugin: Digest) -> [Arc<()>; 2] {
        self.cache.keep(tenant, code, plugin)
    }

    /// Loads a component from the cache, compiling it first if it is not there.
    pub async fn load(
        &self,
        journal: &crate::Journal,
        code: Code<'_>,
        digest: Digest,
        surface: Arc<Surface>,
        (limits, account): (&Limits, &Account),
    ) -> Result<Program, CompileError> {
        let component = self.cache.load(journal, code, limits, account).await?;
        let attachment = self
            .cache
            .attachment(journal, digest, code.attachment, account)?;
        self.link(&component, attachment, digest, surface)
    }

    /// Loads a plugin with no need of its file. Gives None unless the cache has its code and its
    /// attachment.
    pub fn load_cached(
        &self,
        journal: &crate::Journal,
        (code, digest): (Digest, Digest),
        attachment_size: usize,
        surface: Arc<Surface>,
        account: &Account,
    ) -> Option<Result<Program, CompileError>> {
        let cache = &self.cache;
        let attachment = cache.find_attachment(journal, digest, attachment_size, account)?;
        let component = cache.find_code(journal, code, account)?;
        Some(self.link(&component, attachment, digest, surface))
    }

    fn link(
        &self,
        component: &Component,
        attachment: Attachment,
        digest: Digest,
        surface: Arc<Surface>,
    ) -> Result<Program, CompileError> {
        let pre = self
            .linker
            .instantiate_pre(component)
            .map_err(CompileError::Imports)?;
        Ok(Program {
            indices: Indices::new(&pre, &surface)?,
            pre,
            surface,
            digest,
            attachment: attachment.into(),
            ticker: self.ticker.clone(),
        })
    }
}
