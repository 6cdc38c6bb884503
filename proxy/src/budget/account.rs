//! What each client, pool and namespace holds. An account exists for as long as a charge uses it.

use std::cell::LazyCell;
use std::net::IpAddr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::amount::{Amount, Total};
use super::{Budget, client_of};
use crate::telemetry::overload::Limit;

/// A pool or a namespace may hold this many times what is free above it.
const SHARE: i64 = 16;
/// A pool or a namespace may always hold the capacity divided by this. That comes from a reserve
/// beyond the capacity, so a sudden shortage does not hit those who use little.
const GUARANTEED_PART: i64 = 64;
/// A client is light if it holds no more than the capacity divided by this.
const LIGHT_PART: i64 = 256;
/// Light clients are not cut until their pool is over its share by the capacity divided by this.
const OVERDRAFT_PART: i64 = 32;

/// The memory in KiB, or the descriptors.
#[derive(Clone, Copy)]
pub struct Supply {
    pub limit: Limit,
    pub capacity: i64,
    /// What this worker has taken.
    pub used: i64,
    /// Negative while the reserve is in use.
    pub free: i64,
}

impl Supply {
    /// Tells whether so little is used that nobody can be past a share.
    #[inline]
    pub fn is_ample(self) -> bool {
        2 * self.used < self.free
    }
}

/// Whom a charge is booked to.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    /// The pool's name, or the route's if the request goes to none. A prefix that ends with `/`
    /// names the namespace.
    pub pool: &'a str,
    pub route: &'a str,
    pub client: IpAddr,
}

impl Owner<'_> {
    /// The owner of a connection before its first request, and of a request that no route takes.
    pub fn unrouted(client: IpAddr) -> Self {
        Self {
            pool: "",
            route: "",
            client,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Namespace(Arc<str>),
    Pool(Arc<str>),
    Client {
        pool: Arc<str>,
        route: Arc<str>,
        address: IpAddr,
    },
}

impl Holder {
    /// How many client connections it may have for each that is free. The broader holders may have
    /// more, so that the narrowest one is refused first.
    fn connection_share(&self) -> u32 {
        match self {
            Self::Client { .. } => 64,
            Self::Pool(_) => 128,
            Self::Namespace(_) => 256,
        }
    }

    fn parent(&self) -> Option<Self> {
        match self {
            Self::Client { pool, .. } => Some(Self::Pool(pool.clone())),
            Self::Pool(pool) => Some(Self::Namespace(pool.split_once('/')?.0.into())),
            Self::Namespace(_) => None,
        }
    }
}

#[derive(Default)]
pub struct Accounts(Mutex<HashMap<Holder, Weak<Account>>>);

impl Accounts {
    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.lock().len()
    }
}

pub struct Account {
    pub budget: Arc<Budget>,
    pub holder: Holder,
    used: Total,
    /// The client connections whose latest request has this holder.
    connections: AtomicU32,
    parent: Option<Arc<Account>>,
}

impl Account {
    pub fn of(budget: &Arc<Budget>, owner: Owner) -> Arc<Self> {
        let holder = Holder::Client {
            pool: owner.pool.into(),
            route: owner.route.into(),
            address: client_of(owner.client),
        };
        Self::find_or_open(budget, &mut budget.accounts.0.lock(), holder)
    }

    fn find_or_open(
        budget: &Arc<Budget>,
        accounts: &mut HashMap<Holder, Weak<Self>>,
        holder: Holder,
    ) -> Arc<Self> {
        if let Some(account) = accounts.get(&holder).and_then(Weak::upgrade) {
            return account;
        }
        let parent = holder.parent();
        let account = Arc::new(Self {
            budget: budget.clone(),
            parent: parent.map(|parent| Self::find_or_open(budget, accounts, parent)),
            holder: holder.clone(),
            used: Total::default(),
            connections: AtomicU32::new(0),
        });
        accounts.insert(holder, Arc::downgrade(&account));
        account
    }

    pub fn is_of(&self, owner: Owner) -> bool {
        matches!(&self.holder, Holder::Client { pool, route, address }
            if **route == *owner.route && **pool == *owner.pool && *address == client_of(owner.client))
    }

    /// Tells whether a client holds `times` what is left for its pool, or more.
    pub fn is_past(&self, times: i64, supply: Supply) -> bool {
        self.used.get().of(supply.limit) >= times * self.room_above(supply)
    }

    /// Tells whether a client's work should go on, although its pool may have no room left.
    /// Otherwise a pool that is full of light clients would cut each one that grows a little.
    pub fn is_spared(&self, supply: Supply) -> bool {
        self.used.get().of(supply.limit) <= (supply.capacity / LIGHT_PART).max(1)
            && self.room_above(supply) >= -supply.capacity / OVERDRAFT_PART
    }

    /// Finds the broadest holder that has no room left, or else this one.
    pub fn culprit(&self, supply: Supply) -> &Holder {
        let parents = self.with_parents().skip(1);
        let full = parents.filter(|it| it.room(supply) <= 0).last();
        &full.unwrap_or(self).holder
    }

    fn room_above(&self, supply: Supply) -> i64 {
        self.parent
            .as_ref()
            .map_or(supply.free, |it| it.room(supply))
    }

    /// Returns how much more a pool or a namespace may take.
    fn room(&self, supply: Supply) -> i64 {
        let used = self.used.get().of(supply.limit);
        // Solves `used + x = SHARE * (room_above - x)` for x, rounded up.
        let in_share = (SHARE * self.room_above(supply) - used + SHARE).div_euclid(SHARE + 1);
        // A namespace's pools get half of the reserve, which leaves the rest to other namespaces.
        let reserve = supply.capacity / if self.parent.is_some() { 16 } else { 8 };
        let guaranteed = (supply.capacity / GUARANTEED_PART - used).min(supply.free + reserve);
        in_share.max(guaranteed)
    }

    /// Lists this account, and those that it is a part of.
    fn with_parents(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |account| account.parent.as_deref())
    }

    /// Finds the broadest holder that has its share of the client connections.
    pub fn without_connections_left(&self) -> Option<&Holder> {
        let free = LazyCell::new(|| self.budget.free_connections());
        let is_full = |account: &&Self| {
            let shares = account.connections.load(Relaxed) / account.holder.connection_share();
            shares > 0 && shares > *free
        };
        Some(&self.with_parents().filter(is_full).last()?.holder)
    }

    pub fn count_connections(&self, change: i32) {
        for account in self.with_parents() {
            account.connections.fetch_add(change as u32, Relaxed);
        }
    }

    pub fn change(&self, old: Amount, new: Amount) {
        for account in self.with_parents() {
            account.used.change(old, new);
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let mut accounts = self.budget.accounts.0.lock();
        // Another thread may have opened the holder's next account already.
        if accounts
            .get(&self.holder)
            .is_some_and(|it| it.strong_count() == 0)
        {
            accounts.remove(&self.holder);
        }
    }
}
