//! What translation makes of Ingresses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::{Backend, Route};
use crate::resources::{Key, Problem};
use crate::sources::ingress::Ingress;

/// Each problem of an Ingress becomes an Event.
const MAX_PROBLEMS_PER_REASON: usize = 8;

#[derive(Default)]
pub struct Translation {
    pub entries: BTreeMap<Key, Entry>,
    /// These have not been validated yet.
    pub routes: BTreeMap<Key, Route>,
    /// The routes that only respond with 503, and so need no validation.
    pub refused: BTreeSet<Key>,
    pub backends: BTreeMap<Key, Backend>,
}

impl Translation {
    pub fn extend(&mut self, other: Self) {
        self.entries.extend(other.entries);
        self.routes.extend(other.routes);
        self.refused.extend(other.refused);
        self.backends.extend(other.backends);
    }
}

/// What is known of an Ingress of one of Rota's classes, or of one that has just left them.
#[derive(PartialEq)]
pub struct Entry {
    pub source: Arc<Ingress>,
    /// `None` from when the Ingress leaves Rota's classes until its addresses are removed, or for
    /// as long as its class is missing.
    pub fleet: Option<String>,
    /// The keys of its routes and backends in the model, sorted.
    pub routes: Vec<Key>,
    pub backends: Vec<Key>,
    /// The problems that parsing and translation found.
    pub problems: Vec<Problem>,
    /// A canary that was merged into another Ingress is served without routes of its own.
    pub is_merged_canary: bool,
    /// How Rota deliberately serves it differently from ingress-nginx.
    pub differences: Vec<String>,
}

impl Entry {
    pub fn without_fleet(source: &Arc<Ingress>) -> Self {
        Self {
            source: source.clone(),
            fleet: None,
            routes: Vec::new(),
            backends: Vec::new(),
            problems: Vec::new(),
            is_merged_canary: false,
            differences: Vec::new(),
        }
    }

    pub(super) fn add_problem(&mut self, problem: Problem) {
        let same_reason = self
            .problems
            .iter()
            .filter(|other| other.reason == problem.reason);
        if same_reason.count() < MAX_PROBLEMS_PER_REASON && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}
