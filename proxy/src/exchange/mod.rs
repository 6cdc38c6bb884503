//! One request, from its first byte to the last byte of its answer: read the head, find the rule, forward.

mod attempt;
mod client;
mod failure;
mod flow;
mod forward;
mod site;

pub use self::client::Client;
use self::failure::Failure;
use self::forward::Forwarding;
pub use self::site::{Drain, Listener, Site};

/// What becomes of the client's connection after an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    KeepAlive,
    Close,
    /// The client may still be sending. Closing at once would reset the connection and could destroy the answer.
    CloseInStages,
    /// The answer is incomplete, and must not look complete.
    Reset,
}

impl Then {
    fn after_answer(keep_alive: bool, request_is_read: bool) -> Self {
        match (keep_alive, request_is_read) {
            (_, false) => Self::CloseInStages,
            (true, true) => Self::KeepAlive,
            (false, true) => Self::Close,
        }
    }
}

/// Serves the request whose first bytes `client` has just sent. Returns whether the connection stays open.
pub async fn serve(client: &mut Client) -> bool {
    let then = match client.read_request().await {
        Ok(request) => {
            let mut forwarding = Forwarding::new(client, &request);
            match forwarding.run().await {
                Ok(then) => then,
                Err(failure) => forwarding.fail(failure).await,
            }
        }
        Err(failure) => client.refuse(failure).await,
    };
    client.conclude(then).await
}
