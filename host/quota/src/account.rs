//! One tenant's use of one host.

use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};
use vivarium_policy::{Allotment, LimitReached, Quota};
use vivarium_store::Allowance;

use crate::{
    AdminTraffic, Counters, Counts, CpuShare, Evictable, Held, HostCapacity, InstanceSlot, Traffic,
    UploadTurn, counters::CounterTable, eviction::IdleInstances, instances::Instances,
    memory::Memory, quotas::Quotas,
};

/// What all of a tenant's deployments and connections draw on.
pub struct Account {
    pub storage: Arc<Allowance>,
    pub cpu: CpuShare,
    pub traffic: Traffic,
    pub admin: AdminTraffic,
    /// This is `None` where the host has no tenants.
    host: Option<Arc<HostCapacity>>,
    quotas: Arc<Quotas>,
    counters: Arc<CounterTable>,
    memory: Arc<Memory>,
    instances: Arc<Instances>,
    idle: Arc<IdleInstances>,
    /// A tenant has at most one entry in the host's queue for the compiler, so tenants are served
    /// in turn.
    compiling: Semaphore,
    /// A tenant likewise has at most one entry in the host's queue of uploads.
    uploading: Semaphore,
}

/// What a tenant is using of this host.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub instances: u64,
    pub memory: u64,
    pub connections: u64,
    /// Its guests' recent use of the CPUs, in percent of one core.
    pub cpu: u64,
    pub request_rate: u64,
}

impl Account {
    pub(crate) fn new(host: Option<Arc<HostCapacity>>) -> Arc<Self> {
        let counters = Arc::<CounterTable>::default();
        let quotas = Arc::new(Quotas::new(host.is_some(), counters.clone()));
        let idle = Arc::<IdleInstances>::default();
        let contenders = host.as_ref().map(|host| host.cpu_contenders());
        Arc::new(Self {
            storage: Arc::default(),
            cpu: CpuShare::new(quotas.clone(), contenders),
            traffic: Traffic::new(quotas.clone()),
            admin: AdminTraffic::default(),
            memory: Arc::new(Memory::new(quotas.clone(), idle.clone())),
            instances: Arc::new(Instances::new(quotas.clone(), idle.clone())),
            host,
            quotas,
            counters,
            idle,
            compiling: Semaphore::new(1),
            uploading: Semaphore::new(1),
        })
    }

    /// Makes the account of a plugin that has the host to itself, which no quota bounds.
    pub fn alone() -> Arc<Self> {
        Self::new(None)
    }

    /// Whether the host has tenants. Where it has none, nothing is counted.
    pub fn is_shared(&self) -> bool {
        self.quotas.is_shared()
    }

    pub(crate) fn allot(&self, allotment: &Allotment) {
        for &quota in Quota::ALL {
            let has_changed = self.quotas.set(quota, allotment.get(quota));
            // What was owed at the old rate says nothing at the new one.
            match quota {
                Quota::Cpu if has_changed => self.cpu.forgive(),
                Quota::RequestRate if has_changed => self.traffic.forgive(),
                _ => {}
            }
        }
        self.storage.set(allotment.get(Quota::Storage));
    }

    pub fn quota(&self, quota: Quota) -> u64 {
        self.quotas.get(quota)
    }

    /// Counts a refusal, and returns the error that explains it.
    pub fn refuse(&self, quota: Quota) -> LimitReached {
        self.quotas.refuse(quota)
    }

    pub fn load(&self) -> Load {
        Load {
            instances: self.instances.held(),
            memory: self.memory.used(),
            connections: self.traffic.connections(),
            cpu: self.cpu.percent(),
            request_rate: self.traffic.request_rate(),
        }
    }

    /// Names the quota that leaves no room for one more instance, which may grow to this many bytes.
    pub fn lack_for(&self, bytes: u64) -> Option<LimitReached> {
        let (instances, memory) = (self.quota(Quota::Instances), self.quota(Quota::Memory));
        if !self.is_shared() {
            None
        } else if self.instances.held().saturating_sub(self.instances.idle()) >= instances {
            Some(Quota::Instances.reached(instances))
        } else if memory.saturating_sub(self.memory.used()) < bytes.min(memory / 2) {
            Some(Quota::Memory.reached(memory))
        } else {
            None
        }
    }

    /// Starts to count a buffer that is still empty.
    pub fn hold(&self) -> Held {
        Held::new(self.memory.clone())
    }

    /// Counts a whole message. Returns `None` if it is too small to be counted.
    pub fn hold_message(&self, bytes: usize) -> Result<Option<Held>, LimitReached> {
        if bytes <= Held::FREE {
            return Ok(None);
        }
        self.reserve(bytes).map(Some)
    }

    /// Counts something of which there can be many, however small it is.
    pub fn reserve(&self, bytes: usize) -> Result<Held, LimitReached> {
        let mut held = self.hold();
        held.grow(bytes)?;
        Ok(held)
    }

    /// Counts bytes that exist already and must not be lost, even past the quota.
    pub fn owe(&self, bytes: usize) -> Held {
        let mut held = self.hold();
        held.owe(bytes);
        held
    }

    pub fn is_overdrawn(&self) -> bool {
        self.memory.used() > self.quota(Quota::Memory)
    }

    /// Takes a slot for a new instance, which starts out busy.
    pub fn take_instance_slot(&self) -> Result<InstanceSlot, LimitReached> {
        InstanceSlot::take(self.instances.clone(), self.host.clone())
    }

    /// Lets the host drop a deployment's idle instances when it needs their slots or their memory.
    /// `give_up` returns the one that was used least recently.
    pub fn allow_eviction<T: Send + 'static>(
        &self,
        give_up: impl Fn() -> Option<Box<T>> + Send + 'static,
    ) -> Evictable {
        self.idle.register(give_up)
    }

    pub(crate) fn instances(&self) -> &Arc<Instances> {
        &self.instances
    }

    /// Waits for the tenant's turn to compile, which lasts until the result is dropped.
    pub async fn turn_to_compile(&self) -> Option<[SemaphorePermit<'_>; 2]> {
        let host = self.host.as_ref()?;
        let own = self.compiling.acquire().await.ok()?;
        Some([own, host.turn_to_compile().await?])
    }

    /// Waits for room to hold a plugin file of up to this size in memory.
    pub async fn turn_to_upload(&self, bytes: u64) -> UploadTurn<'_> {
        match &self.host {
            Some(host) => host.uploads().turn(&self.uploading, bytes).await,
            None => UploadTurn::default(),
        }
    }

    /// Returns a deployment's counters, which all of its callers share.
    pub fn counters(&self, deployment: &str) -> Arc<Counters> {
        self.counters.get(deployment)
    }

    /// Returns what each deployment has used since the host started.
    pub fn counts(&self) -> Vec<(String, Counts)> {
        self.counters.counts()
    }

    /// Forgets a deployment that has stopped, if `recorded` are its last counts. Returns whether it
    /// did.
    pub fn settle(&self, deployment: &str, recorded: Counts) -> bool {
        self.counters.settle(deployment, recorded)
    }
}
