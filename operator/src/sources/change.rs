//! One entry of the store's journal.

use crate::model::{Changes, Kind};
use crate::resources::Key;

/// An object that was created, changed or deleted.
#[derive(Debug)]
pub enum Change {
    Spec(Kind, Key),
    /// Only the status changed.
    Status(Kind, Key),
    IngressClass,
    /// The Service of a Gateway, or the pods behind it.
    Exposure(Key),
    Namespace,
    Node,
    Service(Key),
    Slice {
        slice: Key,
        service: Key,
    },
    /// A Secret or a ConfigMap.
    Credentials(Key),
}

impl Change {
    /// Records the change for the compiler if it concerns a core object. The compiler reads those
    /// directly, and sees all others through the model.
    pub(super) fn add_to(&self, changes: &mut Changes) {
        match self {
            Self::Spec(..) | Self::Status(..) | Self::IngressClass | Self::Exposure(_) => {}
            Self::Namespace => changes.routing = true,
            Self::Node => changes.nodes = true,
            Self::Service(service) => {
                changes.services.insert(service.clone());
            }
            Self::Slice { slice, service } => {
                changes.slices.push((slice.clone(), service.clone()));
                changes.services.insert(service.clone());
            }
            Self::Credentials(object) => {
                changes.credentials.insert(object.clone());
            }
        }
    }
}
