//! Requests and responses, in a form that does not depend on the protocol.

mod builder;
mod error;
mod event;
mod fields;
mod forwarded;
mod forwarded_names;
mod head;
mod limits;
mod queue;
mod request;
mod response;
mod snapshot;
mod summary;
mod syntax;
mod target;

pub(crate) use builder::HeadBuilder;
pub use error::{BodyError, HeadError};
pub use event::{Event, Reset};
pub use fields::Fields;
pub(crate) use fields::{Field, Role, Span};
pub use forwarded::{MAX_REQUEST_ID, RequestSource, write_address};
pub use head::{Framing, Head, Version};
pub use limits::{Accounting, HeadLimits};
pub(crate) use limits::{HeadBudget, MAX_TRAILERS};
pub use queue::BodyQueue;
pub use request::{NextHop, RequestHead, RequestLine};
pub use response::{MAX_INTERIM, ResponseHead, StatusLine};
pub use snapshot::{BodyQueueSnapshot, FieldsSnapshot, RequestSnapshot, ResponseSnapshot};
pub(crate) use syntax::{is_field_value, is_framing_or_host, is_target};
pub use syntax::{is_grpc, is_token, list_items, write_field};
pub(crate) use target::is_authority;
pub use target::{TargetForm, port_in};
