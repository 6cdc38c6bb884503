//! Closes a client's connection without destroying the response that is on its way.

use std::future::poll_fn;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::accounting::IDLE_SIZE;
use super::context::ClientContext;
use crate::budget::{OverBudget, Usage};
use crate::exchange::NextStep;
use crate::net::socket::{READ_SIZE, Socket};
use crate::os::timer::Timer;
use crate::upstream::ClientBackends;

/// How long a closing connection waits for the client to stop sending: between two reads, and in
/// all.
const LINGER_READ: Duration = Duration::from_secs(5);
const LINGER_TOTAL: Duration = Duration::from_secs(30);

/// Does what `how` asks for before the socket is dropped.
pub async fn close(socket: &mut Socket, context: &mut ClientContext, how: NextStep) {
    context.backends = ClientBackends::default();
    let may_wait = !matches!(how, NextStep::Reset | NextStep::ResetWhenSent);
    match how {
        NextStep::Close | NextStep::LingeringClose if context.charge.is_exceeded() => {
            socket.shut_down_write();
        }
        NextStep::Reset => socket.reset_on_drop(),
        NextStep::ResetWhenSent => {
            let _ = timeout(LINGER_TOTAL, socket.wait_until_sent()).await;
            socket.reset_on_drop();
        }
        NextStep::Close if socket.input.is_empty() => {
            // A TLS client tells an end from a cut by the `close_notify`.
            if socket.is_tls() {
                socket.shut_down_write();
            }
        }
        _ => {
            let _ = timeout(LINGER_TOTAL, linger(socket, &mut context.timer)).await;
        }
    }
    if may_wait && socket.backlog() > 0 {
        socket.shut_down_write();
        let waited = timeout(LINGER_TOTAL, wait_for_backlog(socket, context)).await;
        if let Err(error) = waited.unwrap_or_else(|_| context.charge.admit()) {
            context.log_cut(&error);
            socket.reset_on_drop();
        }
    }
}

/// The kernel goes on sending after a socket is closed, with memory that no charge would cover. So
/// the socket stays open meanwhile, unless the worker has to exit.
async fn wait_for_backlog(
    socket: &mut Socket,
    context: &mut ClientContext,
) -> Result<(), OverBudget> {
    let mut pause = Duration::from_millis(1);
    // After a reset the kernel has freed the bytes, but still reports them.
    while let backlog @ 1.. = socket.backlog()
        && socket.tcp().is_ok_and(|tcp| tcp.peer_addr().is_ok())
        && context.listener.state().drain().is_none()
    {
        context.charge.set(Usage {
            bytes: IDLE_SIZE + backlog,
            descriptors: 0,
        })?;
        sleep(pause).await;
        pause = Duration::from_millis(500).min(2 * pause);
    }
    Ok(())
}

/// Ends the sending half, and discards what the client sends until it ends its own (RFC 9112 §9.6).
async fn linger(socket: &mut Socket, timer: &mut Timer) {
    socket.shut_down_write();
    while let Some(Ok(1..)) = timer
        .timeout(LINGER_READ, poll_fn(|cx| socket.poll_fill(cx, READ_SIZE)))
        .await
    {
        socket.input.clear();
    }
}
