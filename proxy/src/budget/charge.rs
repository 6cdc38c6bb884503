//! What one connection or one request holds, and whether its owner may have more.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use super::Budget;
use super::account::{Account, Holder, Owner};
use super::amount::Amount;
use crate::telemetry::overload::Limit;

/// A charge is a multiple of this many KiB, and shrinks only by more than twice that. So most
/// requests change theirs just once.
const STEP_KIB: u32 = 4;

/// When a client holds this many times what is left for its pool, it stops growing its buffers, gets
/// no new work, and has work cut.
const TIGHT: i64 = 1;
const FULL: i64 = 4;
const EXCEEDED: i64 = 32;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// In this process, and in the kernel's buffers for its sockets.
    pub bytes: usize,
    /// Apart from the client's own socket.
    pub descriptors: usize,
}

/// A part of the [`Budget`], which is given back on drop.
pub struct Charge {
    account: Arc<Account>,
    kib: u32,
    descriptors: u16,
    /// Whether the next usage is what has come from another worker. That is never refused.
    is_inherited: bool,
    is_of_connection: bool,
}

impl Charge {
    pub fn new(budget: &Arc<Budget>, owner: Owner) -> Self {
        Self::on(Account::of(budget, owner))
    }

    /// Makes a charge that also counts as one of its owner's client connections.
    pub fn of_connection(budget: &Arc<Budget>, owner: Owner) -> Self {
        let mut charge = Self::new(budget, owner);
        charge.account.count_connections(1);
        charge.is_of_connection = true;
        charge
    }

    fn on(account: Arc<Account>) -> Self {
        Self {
            account,
            kib: 0,
            descriptors: 0,
            is_inherited: false,
            is_of_connection: false,
        }
    }

    /// Makes an empty charge for `owner`. If this charge has the same owner, that takes no lock.
    pub fn another(&self, owner: Owner) -> Self {
        if self.account.is_of(owner) {
            Self::on(self.account.clone())
        } else {
            Self::new(&self.account.budget, owner)
        }
    }

    /// Has the next [`Self::set`] accept any usage.
    pub fn inherit(&mut self) {
        self.is_inherited = true;
    }

    /// The address that stands for the owner's client.
    pub fn client(&self) -> IpAddr {
        match self.account.holder {
            Holder::Client { address, .. } => address,
            _ => Ipv4Addr::UNSPECIFIED.into(),
        }
    }

    pub fn bytes(&self) -> usize {
        (self.kib as usize) << 10
    }

    /// Books the charge to `owner` from now on.
    pub fn set_owner(&mut self, owner: Owner) {
        self.follow(&self.another(owner));
    }

    /// Books the charge to the owner of `other` from now on.
    pub fn follow(&mut self, other: &Self) {
        if !self.has_owner_of(other) {
            if self.is_of_connection {
                self.account.count_connections(-1);
                other.account.count_connections(1);
            }
            self.account.change(self.amount(), Amount::default());
            other.account.change(Amount::default(), self.amount());
            self.account = other.account.clone();
        }
    }

    pub fn has_owner_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.account, &other.account)
    }

    /// Books `usage` in place of the last. Fails if that is more, and the owner is far past its
    /// share. The caller must then end what it is doing.
    pub fn set(&mut self, usage: Usage) -> Result<(), OverBudget> {
        let old = self.amount();
        let kib = usage.bytes.div_ceil((STEP_KIB as usize) << 10) as u32 * STEP_KIB;
        if kib > self.kib || kib + 2 * STEP_KIB < self.kib {
            self.kib = kib;
        }
        self.descriptors = usage.descriptors as u16;
        let new = self.amount();
        self.book(old, new);
        if std::mem::take(&mut self.is_inherited) {
            return Ok(());
        }
        if new.kib > old.kib {
            self.check(Limit::Memory, EXCEEDED)?;
        }
        if new.descriptors > old.descriptors {
            self.check(Limit::Descriptors, EXCEEDED)?;
        }
        Ok(())
    }

    /// Fails if the owner may start nothing new.
    pub fn admit(&self) -> Result<(), OverBudget> {
        self.check(Limit::Memory, FULL)?;
        self.check(Limit::Descriptors, FULL)
    }

    /// Fails if the owner may start nothing new, or may not have another client connection.
    pub fn admit_connection(&self) -> Result<(), OverBudget> {
        self.admit()?;
        match self.account.without_connections_left() {
            Some(holder) => Err(OverBudget {
                limit: Limit::Clients,
                holder: Box::new(holder.clone()),
            }),
            None => Ok(()),
        }
    }

    /// Tells whether the owner should make do with small buffers.
    pub fn is_tight(&self) -> bool {
        let supply = self.account.budget.supply(Limit::Memory);
        !supply.is_ample() && self.account.is_past(TIGHT, supply)
    }

    /// Tells whether the owner is so far past its share that nothing should wait for its sake.
    pub fn is_exceeded(&self) -> bool {
        self.check(Limit::Memory, EXCEEDED).is_err()
    }

    #[inline]
    fn check(&self, limit: Limit, times: i64) -> Result<(), OverBudget> {
        if self.account.budget.supply(limit).is_ample() {
            return Ok(());
        }
        self.check_share(limit, times)
    }

    #[cold]
    fn check_share(&self, limit: Limit, times: i64) -> Result<(), OverBudget> {
        let budget = &self.account.budget;
        let is_past = |supply| {
            self.account.is_past(times, supply)
                && !(times == EXCEEDED && self.account.is_spared(supply))
        };
        if !is_past(budget.supply(limit)) {
            return Ok(());
        }
        // Another worker may have given memory back since this one last looked.
        budget.exchange_totals();
        let supply = budget.supply(limit);
        if !is_past(supply) {
            return Ok(());
        }
        let holder = Box::new(self.account.culprit(supply).clone());
        Err(OverBudget { limit, holder })
    }

    fn amount(&self) -> Amount {
        Amount {
            kib: self.kib,
            descriptors: self.descriptors.into(),
        }
    }

    fn book(&self, old: Amount, new: Amount) {
        if old != new {
            self.account.change(old, new);
            self.account.budget.change(old, new);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.book(self.amount(), Amount::default());
        if self.is_of_connection {
            self.account.count_connections(-1);
        }
    }
}

#[derive(Debug)]
pub struct OverBudget {
    pub limit: Limit,
    holder: Box<Holder>,
}

impl std::error::Error for OverBudget {}

impl fmt::Display for OverBudget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &*self.holder {
            Holder::Client { address, .. } => write!(f, "the client {address}"),
            Holder::Pool(pool) if pool.is_empty() => write!(f, "traffic without a route"),
            Holder::Pool(pool) => write!(f, "the traffic to {pool:?}"),
            Holder::Namespace(namespace) => write!(f, "the namespace {namespace:?}"),
        }?;
        let (what, setting) = match self.limit {
            Limit::Clients => ("connections", "maxConnections or the descriptor limit"),
            Limit::Descriptors => ("descriptors", "the container's descriptor limit"),
            _ => ("memory", "the container's memory limit"),
        };
        write!(f, " has more than its share of the {what}: raise {setting}")
    }
}
