//! One request, from its first byte to the last byte of its answer: read the head, find the pool, forward.

mod attempt;
mod client;
mod departure;
mod failure;
mod flow;
mod forwarding;
mod overlap;
mod own;
mod retry;
mod site;
mod tunnel;

use std::sync::Arc;

pub use self::client::Client;
use self::failure::Failure;
use self::forwarding::{Forwarding, Role};
use self::site::Routed;
pub use self::site::{Drain, Listener, Site};
use crate::egress::Egress;
use crate::http1::{Form, Request};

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
        Ok(request) => respond(client, request).await,
        Err(failure) => client.refuse(failure).await,
    };
    client.conclude(then).await
}

/// The snapshot of the config is let go before any wait, so that a long request keeps no old config alive.
async fn respond(client: &mut Client, request: Request) -> Then {
    let site = client.listener.site.load();
    if let Some(egress) = site.egress.clone() {
        drop(site);
        return Box::pin(respond_as_forward_proxy(client, request, egress)).await;
    }
    let routed = site.route(request);
    drop(site);
    if !client.wire.input.is_empty() && routed.may_overlap() {
        return Box::pin(overlap::serve(client, routed)).await;
    }
    forward(client, routed, Role::Reverse).await
}

async fn forward(client: &mut Client, Routed { request, pool }: Routed, role: Role) -> Then {
    match pool {
        Ok(pool) => Forwarding::serve(client, &request, &pool, role).await,
        Err(failure) => Box::pin(client.decline(&request, failure, None)).await,
    }
}

async fn respond_as_forward_proxy(client: &mut Client, request: Request, egress: Arc<Egress>) -> Then {
    let pool = egress.pool_for(client.address.ip(), &request).await.map_err(Failure::from);
    match pool {
        Ok(pool) if request.form == Form::Authority => tunnel::serve(client, &request, &pool).await,
        pool => forward(client, Routed { request, pool }, Role::Forward).await,
    }
}
