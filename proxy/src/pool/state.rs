//! A pool's endpoints and their idle connections: everything behind its lock.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::task::{Context, Waker};

use rota_protocol::config;
use slab::Slab;
use tokio::time::Instant;

use super::members::Member;
use crate::wheel::Wheel;
use crate::wire::Wire;

pub struct State {
    pub settings: config::Pool,
    /// A key stays valid for as long as a lease has it, even once the endpoint has left the pool.
    endpoints: Slab<Endpoint>,
    /// The endpoints that get new requests.
    serving: Vec<usize>,
    wheel: Wheel<usize>,
    turn: u64,
    /// No route leads here any more. Requests that are under way are served, but nothing is kept for later ones.
    retired: bool,
    /// Whether the janitor will come by without being woken.
    sweep_is_due: bool,
}

struct Endpoint {
    member: Member,
    is_serving: bool,
    /// Requests in flight.
    active: u32,
    /// The most recently used is last, and is taken first, so that a surplus grows old and is closed.
    idle: Vec<(Wire, Instant)>,
}

impl State {
    pub fn new() -> Self {
        Self {
            settings: config::Pool::default(),
            endpoints: Slab::new(),
            serving: Vec::new(),
            wheel: Wheel::new([]),
            turn: fastrand::u32(..).into(),
            retired: false,
            sweep_is_due: false,
        }
    }

    /// Endpoints that stay keep their connections.
    pub fn set_members(&mut self, members: Vec<Member>) {
        let known: HashMap<_, _> =
            self.endpoints.iter().map(|(key, endpoint)| (endpoint.member.address, key)).collect();
        self.endpoints.iter_mut().for_each(|(_, endpoint)| endpoint.is_serving = false);
        let all_terminating = members.iter().all(|member| member.terminating);
        self.serving.clear();
        for member in members.into_iter().filter(|member| all_terminating || !member.terminating) {
            let key = known.get(&member.address).copied().unwrap_or_else(|| {
                self.endpoints.insert(Endpoint {
                    member: member.clone(),
                    is_serving: true,
                    active: 0,
                    idle: Vec::new(),
                })
            });
            (self.endpoints[key].member, self.endpoints[key].is_serving) = (member, true);
            self.serving.push(key);
        }
        self.wheel = Wheel::new(self.serving.iter().map(|&key| (key, self.endpoints[key].member.weight)));
    }

    pub fn retire(&mut self) {
        self.retired = true;
    }

    /// The less loaded of two endpoints: the one whose turn it is, and one at random.
    pub fn choose(&mut self, tried: &[SocketAddr]) -> Option<usize> {
        self.turn += 1;
        let first = *self.wheel.pick(|| self.turn)?;
        if !tried.is_empty() {
            let start = self.serving.iter().position(|&key| key == first)?;
            let mut others = self.serving.iter().cycle().skip(start).take(self.serving.len()).copied();
            return others.find(|&key| !tried.contains(&self.endpoints[key].member.address)).or(Some(first));
        }
        let second = self.serving[fastrand::usize(..self.serving.len())];
        let (a, b) = (&self.endpoints[first], &self.endpoints[second]);
        let load = |of: &Endpoint, other: &Endpoint| u64::from(of.active) * u64::from(other.member.weight);
        Some(if load(b, a) < load(a, b) { second } else { first })
    }

    pub fn check_out(&mut self, key: usize, fresh: bool, janitor: &Waker) -> (SocketAddr, Option<Wire>) {
        let endpoint = &mut self.endpoints[key];
        endpoint.active += 1;
        while !fresh && let Some((mut wire, _)) = endpoint.idle.pop() {
            if wire.is_quiet(&mut Context::from_waker(janitor)) {
                return (endpoint.member.address, Some(wire));
            }
        }
        (endpoint.member.address, None)
    }

    pub fn check_in(&mut self, key: usize, wire: Option<Wire>, janitor: &Waker) {
        let endpoint = &mut self.endpoints[key];
        endpoint.active -= 1;
        if !endpoint.is_serving || self.retired {
            janitor.wake_by_ref();
        } else if let Some(mut wire) = wire
            && wire.is_quiet(&mut Context::from_waker(janitor))
        {
            endpoint.idle.push((wire, Instant::now()));
            if !std::mem::replace(&mut self.sweep_is_due, true) {
                janitor.wake_by_ref();
            }
        }
    }

    /// Closes the idle connections that are dead, too old or no longer wanted. Returns when to do so again.
    pub fn sweep(&mut self, janitor: &Waker) -> Option<Instant> {
        let (now, timeout) = (Instant::now(), self.settings.connections.idle_timeout.get());
        self.endpoints.retain(|_, endpoint| {
            let is_wanted = endpoint.is_serving && !self.retired;
            endpoint.idle.retain_mut(|(wire, since)| {
                is_wanted && now < *since + timeout && wire.is_quiet(&mut Context::from_waker(janitor))
            });
            endpoint.is_serving || endpoint.active > 0
        });
        let oldest = self.endpoints.iter().filter_map(|(_, endpoint)| Some(endpoint.idle.first()?.1)).min();
        self.sweep_is_due = oldest.is_some();
        oldest.map(|since| since + timeout)
    }
}
