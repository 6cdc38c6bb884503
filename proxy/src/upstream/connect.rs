//! From a pool to a stream: take a lease, perhaps after a wait in the queue, and dial if the lease
//! comes without a connection.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::h1::H1BackendStream;
use super::h2::H2BackendStream;
use super::pipeline::{self, PipelinedStream};
use super::pool::{
    Access, Admission, Connection, DialError, H2Connection, H2Socket, Lease, LeaseError,
    LeaseOptions, Pool, Target, WaiterId,
};
use super::{BackendError, BackendStream, RequestInfo};

#[expect(
    clippy::large_enum_variant,
    reason = "a box would cost most requests an allocation"
)]
pub enum Leased {
    Granted(Grant),
    Queued(QueuedRequest),
}

/// Asks `pool` for permission to send a request.
pub fn lease(pool: &Arc<Pool>, options: &LeaseOptions) -> Result<Leased, LeaseError> {
    Ok(match pool.lease(options)? {
        Admission::Granted(access) => Leased::Granted(Grant::new(access, pool)),
        Admission::Queued(id) => Leased::Queued(QueuedRequest {
            pool: pool.clone(),
            id: Some(id),
        }),
    })
}

/// A request's place in a pool's queue. Dropping it gives up the place, and whatever has just been
/// granted.
pub struct QueuedRequest {
    pool: Arc<Pool>,
    /// `None` once the wait is over.
    id: Option<WaiterId>,
}

impl QueuedRequest {
    pub fn poll(&mut self, cx: &mut Context) -> Poll<Result<Grant, LeaseError>> {
        let Some(id) = self.id else {
            return Poll::Pending;
        };
        let access = ready!(self.pool.poll_waiter(cx, id));
        self.id = None;
        Poll::Ready(access.map(|access| Grant::new(access, &self.pool)))
    }

    /// Makes room for the request, if another client holds more than its share of the pool.
    pub fn claim_share(&self) {
        if let Some(id) = self.id {
            self.pool.claim_share(id);
        }
    }
}

impl Drop for QueuedRequest {
    fn drop(&mut self) {
        let Some(access) = self.id.and_then(|id| self.pool.cancel_waiter(id)) else {
            return;
        };
        if let Grant(Access::Exclusive(Some(connection), lease)) = Grant::new(access, &self.pool) {
            lease.return_unused(connection);
        }
    }
}

/// Permission to send one request to a backend. If that is in a pipeline, the pipeline is running.
pub struct Grant(Access);

pub enum Opened {
    Stream(Box<dyn BackendStream>),
    Dialling(Box<Dial>),
}

impl Grant {
    pub(super) fn new(mut access: Access, pool: &Pool) -> Self {
        if let Access::Pipelined(_, _, new) = &mut access
            && let Some(new) = new.take()
        {
            pipeline::spawn(*new, &pool.settings);
        }
        Self(access)
    }

    pub fn target(&self) -> &Arc<Target> {
        let (Access::Exclusive(_, lease)
        | Access::Pipelined(_, lease, _)
        | Access::Stream(_, lease)) = &self.0;
        &lease.target
    }

    /// Opens the stream, or begins to dial the connection for it.
    pub fn open(self, pool: &Pool, request: RequestInfo) -> Opened {
        Opened::Stream(match self.0 {
            Access::Exclusive(Some(connection), lease) => Box::new(H1BackendStream::new(
                connection,
                lease,
                &pool.settings,
                request,
            )),
            Access::Pipelined(slot, lease, _) => {
                Box::new(PipelinedStream::new(slot, lease, &pool.settings, request))
            }
            Access::Stream(Some(handle), lease) => {
                Box::new(H2BackendStream::new(handle, lease, request, true))
            }
            Access::Exclusive(None, lease) | Access::Stream(None, lease) => {
                return Opened::Dialling(Box::new(Dial::new(lease, pool, request)));
            }
        })
    }
}

/// A connection that is being opened for a request, within the pool's `timeouts.connect`.
pub struct Dial {
    /// Declared before the lease, so that the connection is closed before the pool hears of it.
    connecting: Pin<Box<dyn Future<Output = Result<Dialled, DialError>> + Send>>,
    /// `None` once the dial has ended.
    lease: Option<Lease>,
    request: RequestInfo,
}

enum Dialled {
    H1(Connection),
    H2(Box<(H2Connection, H2Socket)>),
}

impl Dial {
    fn new(lease: Lease, pool: &Pool, request: RequestInfo) -> Self {
        let target = lease.target.clone();
        let timeout = pool.settings.timeouts.connect.get();
        let connecting = Box::pin(async move {
            if target.transport.is_http2() {
                let connection = Box::pin(target.dial_h2(timeout)).await?;
                Ok(Dialled::H2(Box::new(connection)))
            } else {
                target.dial(timeout).await.map(Dialled::H1)
            }
        });
        Self {
            connecting,
            lease: Some(lease),
            request,
        }
    }

    pub fn poll(
        &mut self,
        cx: &mut Context,
        pool: &Pool,
    ) -> Poll<Result<Box<dyn BackendStream>, BackendError>> {
        let dialled = ready!(self.connecting.as_mut().poll(cx));
        let Some(mut lease) = self.lease.take() else {
            return Poll::Pending;
        };
        Poll::Ready(Ok(match lease.record_dial(dialled)? {
            Dialled::H1(connection) => Box::new(H1BackendStream::new(
                connection,
                lease,
                &pool.settings,
                self.request,
            )),
            Dialled::H2(connection) => {
                let handle = lease
                    .add_h2_connection(*connection)
                    .ok_or(BackendError::Displaced)?;
                Box::new(H2BackendStream::new(handle, lease, self.request, false))
            }
        }))
    }
}
